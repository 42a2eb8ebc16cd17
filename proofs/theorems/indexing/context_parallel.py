"""The ranks' chunks make up the whole sequence."""

from collections.abc import Iterator

from sympy import And, Expr, Implies

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import all_equal, equal, in_range, integers
from ropespec.proofs.theorem import Claim, Fact, theorem
from ropespec.proofs.theorems.indexing.layouts import nest, one_more_axis, other
from ropespec.spec.rotation import p
from ropespec.spec.storage.context_parallel import CONTEXT_PARALLEL, cp_rank, cp_size, whole_length
from ropespec.spec.storage.layout import boundary, offset, token

length, earlier, local, chunk, place = integers("chunk_tokens earlier_tokens local chunk place")


@theorem("context-parallel-cover", CONTEXT_PARALLEL, lemmas=(one_more_axis,))
def context_parallel_cover(spec: Spec) -> Iterator[Claim]:
    """For any number of ranks, and a padded or packed sequence of 2 cp_size equal chunks, each
    position is held exactly once. Every rank's tokens have positions in the sequence, no two have
    the same one, and each place of each chunk is some token's: the first half of the chunks on the
    ranks in order, and the second half on the ranks in reverse."""

    def position(rank: Expr, index: Expr) -> Expr:
        """Less the offset. Each rank holds `earlier` tokens of the sequences before."""
        at = {whole_length: 2 * cp_size * length, boundary: cp_size * earlier}
        return spec(p, {**at, cp_rank: rank, token: earlier + index}) - offset

    def halves(rank: Expr, index: Expr) -> list[tuple[Expr, Expr]]:
        return [(rank, index), (2 * cp_size - 1 - rank, index - length)]

    mine, theirs = (cp_rank, local), (other(cp_rank), other(local))
    held = [
        (in_range(rank, cp_size), in_range(index, 2 * length)) for rank, index in (mine, theirs)
    ]
    facts: tuple[Fact, ...] = ()
    for one in halves(*mine):
        for another in halves(*theirs):
            facts += nest((one[0], another[0]), 2 * cp_size, length, (one[1], another[1]), length)
    whole = 2 * cp_size * length
    yield Claim(
        "in-range",
        in_range(position(*mine), whole),
        twin=in_range(position(*mine) + 1, whole),
        given=held[0],
        by=facts,
    )
    yield Claim(
        "distinct",
        Implies(equal(position(*mine), position(*theirs)), all_equal(mine, theirs)),
        twin=equal(position(*mine), position(*theirs)),
        given=(*held[0], *held[1]),
        by=facts,
    )
    for name, first, rank, index in (
        ("first-half", 0, chunk, place),
        ("second-half", cp_size, 2 * cp_size - 1 - chunk, length + place),
    ):
        yield Claim(
            name,
            And(
                in_range(rank, cp_size),
                in_range(index, 2 * length),
                equal(position(rank, index), chunk * length + place),
            ),
            twin=equal(position(rank, index), index),
            given=(in_range(chunk - first, cp_size), in_range(place, length)),
        )
