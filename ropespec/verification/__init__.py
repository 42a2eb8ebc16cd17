"""Joins the prover to the harness: it binds a declared kernel's arguments, and replays for it."""
