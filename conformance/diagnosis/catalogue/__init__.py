"""The catalogue of named mistakes: each one's cause, its fix and a faulty implementation."""

from ropespec.conformance.diagnosis.catalogue import (
    attention,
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
from ropespec.conformance.diagnosis.catalogue.contract import CONTRACT_MISTAKES
from ropespec.conformance.diagnosis.mistake import Family, Mistake

__all__ = ["CONTRACT_MISTAKES", "FAMILIES", "MISTAKES"]

_SUBJECTS = (
    conventions,
    frequencies,
    scalings,
    precision,
    positions,
    axes,
    rotation,
    memory,
    state,
    attention,
)

MISTAKES: tuple[Mistake, ...] = tuple(
    mistake for module in _SUBJECTS for mistake in module.MISTAKES
)
FAMILIES: tuple[Family, ...] = (
    *frequencies.FAMILIES,
    *scalings.FAMILIES,
    *positions.FAMILIES,
    *memory.FAMILIES,
    *attention.FAMILIES,
)
