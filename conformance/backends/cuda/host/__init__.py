"""Runs CUDA's host code for real, with a stand-in for the runtime that it calls.

nvcc builds the user's files into an ordinary library, with their PTX inside. That is linked with
runtime.cpp in place of libcudart, which hands each launch to `server.py` and so to the executor.
"""
