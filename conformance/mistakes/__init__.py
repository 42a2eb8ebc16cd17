"""The catalogue of named mistakes: each one's cause, its fix and a faulty implementation."""

from ropespec.conformance.mistakes import (
    axes,
    conventions,
    frequencies,
    memory,
    positions,
    precision,
    rotation,
    scalings,
    state,
)
from ropespec.conformance.mistakes.breaches import BREACHES
from ropespec.conformance.mistakes.mistake import Family, Mistake

__all__ = ["BREACHES", "FAMILIES", "MISTAKES"]

_SUBJECTS = conventions, frequencies, scalings, precision, positions, axes, rotation, memory, state

MISTAKES: tuple[Mistake, ...] = tuple(
    mistake for module in _SUBJECTS for mistake in module.MISTAKES
)
FAMILIES: tuple[Family, ...] = (
    *frequencies.FAMILIES,
    *scalings.FAMILIES,
    *positions.FAMILIES,
    *memory.FAMILIES,
)
