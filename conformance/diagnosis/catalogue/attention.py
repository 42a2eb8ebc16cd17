"""Mistakes in attention's softmax."""

import math
from collections.abc import Iterator

from sympy import And, Eq, exp, oo

from ropespec.conformance.diagnosis.mistake import Family, Mistake
from ropespec.oracle.scopes.attention_data import softmax_scale
from ropespec.spec.attention import mass, peak, scale, score, visible
from ropespec.spec.call.scopes import ATTENTION
from ropespec.spec.notation import either
from ropespec.spec.precision import FLOAT16, FLOAT32


def _scale_times(factor: float) -> Mistake:
    return Mistake(
        "softmax.scale",
        f"your softmax scale is {factor:.8g} times what it should be",
        "use the config's softmax_scale if it has one, and otherwise 1 / sqrt(head_dim); "
        "a stray factor on the rotated q or k has the same effect",
        (ATTENTION,),
        values=lambda context: {scale: softmax_scale(context.rope) * factor},
    )


def _without_peak() -> Iterator[Mistake]:
    """While exp stays in range the peak cancels, so only the ends of that range are modelled."""
    for format in (FLOAT32, FLOAT16):
        overflows = score > math.log(format.largest)
        survives = score > math.log(format.smallest_normal * format.roundoff)
        in_range = either(And(Eq(visible, 1), survives), exp(score - peak), 0)
        # A mask that multiplies the masses cannot hide an infinite one.
        for spoils in (And(Eq(visible, 1), overflows), overflows):
            yield Mistake(
                "softmax.no-maximum",
                f"you take exp of the raw scores, which leaves the range of {format.name}",
                "subtract each query's largest visible score before exp",
                (ATTENTION,),
                formulas={mass: either(spoils, oo, in_range)},
            )


MISTAKES = tuple(_without_peak())
FAMILIES = (Family(_scale_times, 1.1, "real"),)
