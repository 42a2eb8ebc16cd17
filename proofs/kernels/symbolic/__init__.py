"""Proofs for every batch size and length: one symbolic element stands for all."""
