"""An invocation, in the words of kernel authors."""

from typing import Any

from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.strides import Strides


def geometry(invocation: Invocation[Any]) -> str:
    rope = invocation.rope
    rotated = f" ({rope.rotary_dim} rotated)" * (rope.rotary_dim < rope.head_dim)
    counts = "+".join(str(invocation.heads_of(name)) for name in invocation.signature.data)
    return f"{counts} head{'s' * (counts != '1')} of {rope.head_dim}{rotated}"


def strides(invocation: Invocation[Any]) -> str:
    kind, layout = invocation.strides, invocation.signature.layout
    if kind not in (Strides.CONTIGUOUS, Strides.TRANSPOSED) or layout == "sbhd":
        return kind.value
    major = "head" if (layout == "bhsd") == (kind == Strides.CONTIGUOUS) else "token"
    return f"{kind} ({major}-major)"


def passes(invocation: Invocation[Any]) -> str:
    return "forward and backward" if invocation.gradient else "forward"


def call(invocation: Invocation[Any], separator: str = ", ") -> str:
    """All but the sizes. The separator follows the geometry."""
    narrow = ["int32 positions"] * (invocation.index_dtype == "int32")
    conditions = [strides(invocation), invocation.dtype, *narrow, passes(invocation)]
    return geometry(invocation) + separator + ", ".join(conditions)
