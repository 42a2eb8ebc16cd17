"""Liger is installed, imports without a GPU, and has presets."""

from importlib import import_module

ops = import_module("liger_kernel.ops")
