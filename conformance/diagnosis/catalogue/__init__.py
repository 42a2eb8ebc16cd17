"""The catalogue of named mistakes: each one's cause, its fix and a faulty implementation."""

from ropespec.conformance.diagnosis.catalogue import (
    amplitudes,
    attention,
    axes,
    cache,
    conventions,
    dialects,
    frequencies,
    gradients,
    lengths,
    memory,
    norm,
    positions,
    precision,
    quantisation,
    ranks,
    rotation,
    scalings,
    sources,
    state,
    weights,
    window,
)
from ropespec.conformance.diagnosis.catalogue.contract import CONTRACT_MISTAKES
from ropespec.conformance.diagnosis.mistake import Family, Mistake

__all__ = ["CONTRACT_MISTAKES", "FAMILIES", "LAST_RESORTS", "MISTAKES", "OF_STAGES"]

_SUBJECTS = (
    conventions,
    dialects,
    frequencies,
    scalings,
    amplitudes,
    lengths,
    precision,
    positions,
    axes,
    rotation,
    window,
    gradients,
    weights,
    memory,
    sources,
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
    *amplitudes.FAMILIES,
    *positions.FAMILIES,
    *memory.FAMILIES,
    *attention.FAMILIES,
)
# These are fitted anew to each call, so they are tried only on what nothing else explains.
LAST_RESORTS: tuple[Family, ...] = (
    *amplitudes.LAST_RESORTS,
    *axes.LAST_RESORTS,
    *sources.LAST_RESORTS,
)
