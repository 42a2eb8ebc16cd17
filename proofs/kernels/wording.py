"""An invocation, in the words of kernel authors."""

from collections.abc import Mapping
from typing import Any

from ropespec.proofs.kernels.evidence import Evidence
from ropespec.proofs.kernels.sizes import fixed_sizes
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.strides import Strides
from ropespec.spec.scalings.base import Unscaled

# Where tokens are not served alone, each choice of padding takes a run. So only up to this many.
MOST_PADDED = 4


def sizes(values: Mapping[str, int], invocation: Invocation[Any]) -> str:
    letters = {"S": "T"} if invocation.signature.packed else {}
    named = [f"{letters.get(name, name)} = {size:,}" for name, size in values.items()]
    own = invocation.sizes
    named += [f"{own.blocks} blocks of {own.block_size}"] * bool(invocation.signature.cached)
    named += [f"a latent of {own.latent}"] * bool(own.latent)
    return ", ".join([*named, *(f"{name} = {value:g}" for name, value in invocation.numbers)])


def slots(padding: bool, evidence: Evidence) -> str:
    """The mappings of `slots.over_mappings`."""
    thirds = "the first token and every third after it"
    if evidence.only_listed_slots:
        return (
            "only two slot mappings in each call: the last slot, the first, the last but one, the "
            "second and so on; and a run from slot 2 * block_size - 2"
        ) + f", with -1 for {thirds}" * padding
    every = "every slot mapping without repeats"
    if evidence.only_listed_padding:
        return (
            f"{every}; in a call of up to {MOST_PADDED} tokens any of them may be padding, and in "
            f"a longer one only none, all, or {thirds}"
        )
    return f"{every}, in which {'any tokens may be' if padding else 'no token is'} padding"


def geometry(invocation: Invocation[Any]) -> str:
    rope = invocation.rope
    rotated = f" ({rope.rotary_dim} rotated)" * (rope.rotary_dim < rope.head_dim)
    counts = "+".join(str(invocation.heads_of(name)) for name in invocation.signature.rotated)
    heads = f"{counts} head{'s' * (counts != '1')} of {rope.head_dim}{rotated}"
    if not invocation.signature.scope.computes_table:
        return heads
    scaled = f" and {rope.scaling}" * (rope.scaling != Unscaled())
    return f"{heads} at base {rope.base:,.15g}{scaled}"


def positions(invocation: Invocation[Any], limit: int) -> str:
    """Those that a proof covers, where the kernel computes its table."""
    kind = "real" if invocation.signature.real_positions else "whole"
    return f"all positions that are {kind} numbers, at least 0 and below {limit:,}"


def strides(invocation: Invocation[Any]) -> str:
    kind, layout = invocation.strides, invocation.signature.layout
    unlike = " and ".join(f"{name} {own}" for name, own in invocation.others if own != kind)
    others = f" with {unlike}" * bool(unlike)
    if kind not in (Strides.CONTIGUOUS, Strides.TRANSPOSED) or layout == "sbhd":
        return kind.value + others
    major = "head" if (layout == "bhsd") == (kind == Strides.CONTIGUOUS) else "token"
    return f"{kind} ({major}-major){others}"


def passes(invocation: Invocation[Any]) -> str:
    return "forward and backward" if invocation.gradient else "forward"


def answered(answers: Mapping[str, str]) -> str:
    """To follow a call: what the kernel was told of its surroundings."""
    return "".join(f", {question} = {answer}" for question, answer in answers.items())


def call(invocation: Invocation[Any], separator: str = ", ") -> str:
    """All but the sizes. The separator follows the geometry."""
    narrow = ["int32 positions"] * (invocation.index_dtype == "int32")
    conditions = [strides(invocation), invocation.dtype, *narrow, passes(invocation)]
    return geometry(invocation) + separator + ", ".join(conditions)


def sized_call(invocation: Invocation[Any]) -> str:
    return ", ".join(filter(None, [sizes(fixed_sizes(invocation), invocation), call(invocation)]))
