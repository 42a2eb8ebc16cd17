"""The catalogue of named mistakes: each one's cause, its fix and a faulty implementation."""

from ropespec.conformance.mistakes import (
    conventions,
    frequencies,
    memory,
    positions,
    precision,
    rotation,
    state,
)
from ropespec.conformance.mistakes.breaches import BREACHES
from ropespec.conformance.mistakes.mistake import Family, Mistake

__all__ = ["BREACHES", "FAMILIES", "MISTAKES"]

MISTAKES: tuple[Mistake, ...] = tuple(
    mistake
    for module in (conventions, frequencies, precision, positions, rotation, memory, state)
    for mistake in module.MISTAKES
)
FAMILIES: tuple[Family, ...] = (*frequencies.FAMILIES, *positions.FAMILIES, *memory.FAMILIES)
