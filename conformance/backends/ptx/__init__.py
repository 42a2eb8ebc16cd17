"""Executes PTX on the CPU, with every access checked. It is written from NVIDIA's PTX ISA.

A register is one NumPy array for a whole batch of blocks, so an instruction costs one array
operation however many threads run it. `module` reads the text, `flow` finds the basic blocks,
`scheduler` runs them under masks, `instructions` gives each its meaning, and `memory` and `races`
watch what they do. Most indices and addresses need no such array: see `affine`.
"""

from ropespec.conformance.backends.ptx.buffers import TensorView
from ropespec.conformance.backends.ptx.faults import LaunchError
from ropespec.conformance.backends.ptx.geometry import Geometry
from ropespec.conformance.backends.ptx.launch import execute
from ropespec.conformance.backends.ptx.module import PtxModule

__all__ = ["Geometry", "LaunchError", "PtxModule", "TensorView", "execute"]
