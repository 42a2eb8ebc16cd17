"""Mistakes in permuting weights from one pairing to the other."""

from collections.abc import Callable, Iterator

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.mistake import (
    Mistake,
)
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.spec.call.parameters import BIASES, NORM_WEIGHTS, OF_KEYS, WEIGHTS
from ropespec.spec.call.scopes import PERMUTE
from ropespec.spec.rope import Rope


def _weights() -> Iterator[Mistake]:
    def counting(heads: Callable[[int, int], int]) -> Callable[..., Floats]:
        def permute(context: CallContext, name: str, convert: Callable[[Rope], Floats]) -> Floats:
            rope = context.rope
            if name not in ("wk", "bk"):
                return convert(rope)
            rows = context.data["wk"].shape[2]
            count = heads(context.data["wq"].shape[2] // rope.head_dim, rows // rope.head_dim)
            width = 0 if rows % count else rows // count
            return convert(Rope(width, pairing=rope.pairing))

        return permute

    def leaving(names: tuple[str, ...]) -> Callable[..., Floats]:
        return lambda context, name, convert: (
            context.data[name] if name in names else convert(context.rope)
        )

    fix = "split the key weight into kv_heads heads"
    for id, by, heads in (
        ("group-size", "the group size, heads / kv_heads", lambda q, kv: q // kv),
        ("query-heads", "the number of query heads", lambda q, kv: q),
    ):
        summary = f"you split the key weight by {by}"
        yield Mistake(
            f"gqa-weight-permutation.{id}", summary, fix, (PERMUTE,), permute=counting(heads)
        )
    yield Mistake(
        "gqa-weight-permutation.key-unchanged",
        "you permute the query weight, and not the key weight",
        "permute both, or scores change",
        (PERMUTE,),
        permute=leaving(OF_KEYS),
    )
    yield Mistake(
        "gqa-weight-permutation.unchanged",
        "the weights come back in the order in which they came",
        "permute each head's rows: a copy or a repack must do so too",
        (PERMUTE,),
        permute=leaving(WEIGHTS),
    )
    for id, what, names in (("bias", "biases", BIASES), ("norm", "norms' weights", NORM_WEIGHTS)):
        yield Mistake(
            f"gqa-weight-permutation.{id}-unchanged",
            f"you permute the projections, and not their {what}",
            f"move the entries of the {what} as the rows of the projections move",
            (PERMUTE,),
            permute=leaving(names),
        )


MISTAKES = tuple(_weights())
