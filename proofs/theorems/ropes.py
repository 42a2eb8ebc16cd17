"""The clauses that a real `Rope` selects, for theorems about a class and not about a clause.

A `Rope` chooses its clauses by its classes, flags and dialect. Its numbers play no part in that,
so these samples stand for all; `rope-parameters` is the theorem about the numbers.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any

from ropespec.proofs.clauses import Spec
from ropespec.proofs.theorem import Claim
from ropespec.spec.attention import ATTENTION
from ropespec.spec.axes import AlternatingAxes, Axial, MRope
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.base import DIALECTS, Scaling, Unscaled
from ropespec.spec.scalings.linear import Linear
from ropespec.spec.scalings.llama3 import Llama3
from ropespec.spec.scalings.longrope import LongRope
from ropespec.spec.scalings.ntk import Dynamic, Ntk
from ropespec.spec.scalings.proportional import Proportional
from ropespec.spec.scalings.yarn import Yarn
from ropespec.spec.xpos import XPos

Claims = Callable[[Spec], Iterable[Claim]]

SAMPLES: dict[type[Scaling], Scaling] = {
    type(scaling): scaling
    for scaling in (
        Unscaled(),
        Linear(2),
        Ntk(2),
        Dynamic(2),
        Yarn(2, 32),
        Llama3(2, 32, 1, 4),
        LongRope((1,) * 6, (2,) * 6, 32, 2),
        Proportional(0.5, 2),
    )
}
VLLM = ("vllm", "vllm-deepseek")


def sample(**fields: Any) -> Rope:
    return Rope(12, max_position_embeddings=64, **fields)


def scaled(
    *kinds: type[Scaling], only: Collection[str] = DIALECTS, but: Collection[str] = ()
) -> dict[str, Rope]:
    """A `Rope` for each of these scalings in each of these dialects, by a name for both."""
    dialects = {name: {"dialect": name} for name in only if name not in but}
    if "transformers" in dialects:
        dialects["by-default"] = {}
    return {
        f"{kind.rope_type}-{name}": sample(scaling=SAMPLES[kind], **dialect)
        for kind in kinds
        for name, dialect in dialects.items()
    }


def variants(*, but: Collection[str] = (), **fields: Any) -> dict[str, Rope]:
    """A `Rope` with these fields for each scaling in each dialect, and for each other variant."""
    ropes = scaled(*SAMPLES) | {
        "mrope": sample(axes=MRope((1, 2, 3))),
        "mrope-interleaved": sample(axes=MRope((2, 2, 2), interleaved=True)),
        "axial": sample(axes=Axial((4, 8))),
        "alternating": sample(axes=AlternatingAxes()),
        "xpos": sample(xpos=XPos()),
        "alibi": sample(alibi=True),
    }
    return {name: replace(rope, **fields) for name, rope in ropes.items() if name not in but}


def selected(spec: Spec, rope: Rope) -> Spec:
    """Attention's clauses come first, as in the oracle, so that a variant can override them."""
    return spec.under(*ATTENTION, *rope.clauses())


def for_each(
    spec: Spec, ropes: Mapping[str, Rope], claims: Callable[..., Iterable[Claim]], *arguments: Any
) -> Iterator[Claim]:
    """`claims(spec, *arguments)` of each `Rope`. One that several share is stated once."""
    stated: list[Claim] = []
    selections = set()
    for label, rope in ropes.items():
        variant = selected(spec, rope)
        if variant.clauses in selections:
            continue
        selections.add(variant.clauses)
        for claim in claims(variant, *arguments):
            namesakes = [each for each in stated if each.name == claim.name]
            if claim not in namesakes:
                stated.append(claim)
                yield replace(claim, name=f"{label}-{claim.name}") if namesakes else claim


def of_ropes(ropes: Mapping[str, Rope]) -> Callable[[Claims], Claims]:
    """Put under `@theorem`: the theorem's `spec` is then what each of these selects, in turn."""
    return lambda claims: wraps(claims)(lambda spec: for_each(spec, ropes, claims))
