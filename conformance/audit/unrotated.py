"""Tests of what should not be rotated: q and k at position 0, and the values.

Every other case takes the baseline for q and k unrotated. A layer that keeps its own count of the
tokens, or adds to its positions, rotates the baseline too, and those cases cannot see that.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ropespec.conformance.audit.channels import turned_from_projection
from ropespec.conformance.audit.dataflow import RotationStage
from ropespec.conformance.audit.judging import undecided
from ropespec.conformance.audit.recorder import Attention
from ropespec.conformance.finding import Finding, Violation
from ropespec.spec.attention import SOFTMAX
from ropespec.spec.precision import BFLOAT16
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import ANGLE

# Two calls may sum a projection in different orders, or in TF32, and that has no budget here.
# Heads are alike within two steps of bfloat16 at their largest element; one position turns the
# fastest pair by a radian.
_ALIKE = 4 * BFLOAT16.roundoff
# The first tokens are passed over: a short convolution on q and k makes them differ.
_WARM_UP = 7


def still_finding(case: str, calls: Sequence[tuple[Attention, int]]) -> Finding:
    """Of one layer, whose tokens all had one input and position 0. Each call has its length."""
    marks = [mark for call, _ in calls for mark in call.marks.values() if mark]
    followed = all(mark.stage != RotationStage.CHANGED for mark in marks)
    for name in ("q", "k"):
        rows = torch.cat([call.tensors[name][:, :, -tokens:] for call, tokens in calls], 2)
        rows = rows[:, :, _WARM_UP:]
        if (turned := _turned(rows[:, :, :1], rows)) is None:
            continue
        what = f"{name} differs between tokens that have the same input and position"
        if turned and followed and calls[0][0].dtype:  # without a dtype, the input was not ours
            return Finding.failure(case, Violation(ANGLE.id, what))
        return undecided(case, what)
    return Finding(case, "pass")


def origin_finding(case: str, baseline: Attention, rope: Rope) -> Finding:
    for name in ("q", "k"):
        if turned_from_projection(baseline, name, rope):
            return Finding.failure(case, Violation(ANGLE.id, f"{name} is rotated at position 0"))
    return Finding(case, "pass")


def values_finding(case: str, baseline: Tensor, actual: Tensor) -> Finding:
    if (turned := _turned(baseline, actual)) is None:
        return Finding(case, "pass")
    what = "the values depend on the positions"
    return Finding.failure(case, Violation(SOFTMAX.id, what)) if turned else undecided(case, what)


def _turned(before: Tensor, after: Tensor) -> bool | None:
    """None if every head keeps its direction. Else whether the change is like a rotation's: it
    reaches every head, and keeps their lengths but for one amplitude."""
    before, after = before.double(), after.double()
    was, now = normalize(before, dim=-1), normalize(after, dim=-1)
    moved = (now - was).abs().amax(-1) > _ALIKE * was.abs().amax(-1)
    if not moved.any():
        return None
    gains = after.norm(dim=-1) / before.norm(dim=-1)
    # An amplitude on a part of the head makes the gain vary, so that is left undecided.
    return bool(moved.any(2).all() and gains.max() <= (1 + _ALIKE) * gains.min())
