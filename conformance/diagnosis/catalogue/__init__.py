"""The catalogue of named mistakes: each one's cause, its fix and a faulty implementation."""

from ropespec.conformance.diagnosis.catalogue import (
    attention,
    axes,
    cache,
    conventions,
    frequencies,
    memory,
    norm,
    positions,
    precision,
    quantisation,
    ranks,
    rotation,
    scalings,
    state,
)
from ropespec.conformance.diagnosis.catalogue.contract import CONTRACT_MISTAKES
from ropespec.conformance.diagnosis.mistake import Family, Mistake

__all__ = ["CONTRACT_MISTAKES", "FAMILIES", "MISTAKES", "OF_STAGES"]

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

# Those that only a fused kernel can make.
OF_STAGES = (*norm.MISTAKES, *cache.MISTAKES, *quantisation.MISTAKES, *ranks.MISTAKES)

MISTAKES: tuple[Mistake, ...] = (
    *(mistake for module in _SUBJECTS for mistake in module.MISTAKES),
    *OF_STAGES,
)
FAMILIES: tuple[Family, ...] = (
    *frequencies.FAMILIES,
    *scalings.FAMILIES,
    *positions.FAMILIES,
    *memory.FAMILIES,
    *attention.FAMILIES,
)
