"""In a large fused call, every head is a copy of the first or of the second.

A result whose bits equal its twin's is right if the twin is, so few heads need a budget. Multiples
of one head, which serve a plain rotation, would not survive a norm's eps or the range of fp8.
"""

from dataclasses import replace

import numpy as np

from ropespec.oracle.cases.case import Case
from ropespec.oracle.evaluate.arrays import Floats, Integers

# A call with no more elements than this is judged whole.
_SMALL = 2**15


def has_twins(case: Case) -> bool:
    return bool(case.signature.stages) and case.probe.many_heads and case.elements > _SMALL


def twin_of(heads: int) -> Integers:
    """The Thue-Morse sequence has no period, so a head that wraps or slips meets the other twin."""
    return np.array([head.bit_count() % 2 for head in range(heads)], np.int64)


def narrowed(case: Case) -> Case:
    """The case whose data is drawn."""
    probe = case.probe
    return replace(
        case, probe=replace(probe, heads=min(probe.heads, 2), kv_heads=min(probe.kv_heads, 2))
    )


def widened(tensor: Floats, heads: int) -> Floats:
    return tensor.take(twin_of(heads), 1)
