"""Table rows, packed sequences, paged caches, tiles, grouped heads and prefix caches."""

from collections.abc import Iterator

from sympy import And, Equivalent, Expr, Implies, Lambda, Mod, Or, floor

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import all_equal, equal, in_range, integers, substitute
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.indexing.channels import EVEN, pairs
from ropespec.proofs.theorems.indexing.layouts import nest, one_more_axis, other
from ropespec.spec.attention import GROUPS, H_kv, kv_head
from ropespec.spec.channels import TABLE_FORMS, columns
from ropespec.spec.rotation import d, p
from ropespec.spec.storage.addressing import (
    BLOCK_HASH,
    PAGED,
    TILED,
    active,
    block_hash,
    block_tokens,
    hash_of,
    lane,
    page_index,
    page_of,
    page_size,
    parent_hash,
    program,
    slot,
    tile,
    tiles,
)
from ropespec.spec.storage.layout import (
    AXES,
    CONSECUTIVE,
    LAYOUTS,
    H,
    S,
    T,
    boundary,
    channel,
    head,
    offset,
    token,
)

rows, following, pages = integers("rows next_boundary pages")


@theorem("table-rows", CONSECUTIVE)
def table_rows(spec: Spec) -> Iterator[Claim]:
    """For all sizes, the S tokens from an offset all find their row in a table if and only if
    offset + S is at most its number of rows."""
    place, last = (spec(p, {boundary: 0, token: at}) for at in (token, S - 1))
    given = (offset >= 0, in_range(token, S))
    yield Claim(
        "enough",
        in_range(place, rows),
        twin=equal(place, token),
        given=(*given, offset + S <= rows),
    )
    yield Claim(
        "needed",
        Equivalent(last < rows, offset + S <= rows),
        twin=Equivalent(last < rows, offset + S < rows),
        given=given,
    )


@theorem("packed-sequences", CONSECUTIVE)
def packed_sequences(spec: Spec) -> Iterator[Claim]:
    """For all sizes, a packed token lies among the T tokens, and has the position that it would
    have if its sequence were alone. Positions restart from the offset at each boundary."""
    alone = spec(p, {boundary: 0, token: token - boundary})
    yield Claim(
        "position",
        And(
            in_range(token, T),
            equal(spec(p), alone),
            in_range(spec(p) - offset, following - boundary),
        ),
        twin=equal(spec(p), spec(p, {boundary: 0})),
        given=(boundary >= 0, boundary <= token, token < following, following <= T),
    )


@theorem("paged-slots", PAGED, lemmas=(one_more_axis,))
def paged_slots(spec: Spec) -> Iterator[Claim]:
    """For all sizes, a token's page is in its block table. If the table lists distinct pages of
    the cache, slots are in bounds and distinct. With pages in order, the slot is the token."""
    (listed,) = integers("listed")
    tokens = (token, other(token))
    indices = tuple(spec(page_index, {token: at}) for at in tokens)
    slots = tuple(spec(slot, {token: at}) for at in tokens)
    mapped = tuple(map(page_of, indices))
    inside = tuple(at - index * page_size for at, index in zip(tokens, indices, strict=True))
    facts = nest((mapped[0], mapped[1]), pages, page_size, (inside[0], inside[1]), page_size)
    near = {page_of: Lambda(token, 2 * token)}
    yield Claim(
        "page",
        in_range(indices[0], listed),
        twin=in_range(indices[0] + 1, listed),
        given=(page_size >= 1, in_range(token, listed * page_size)),
    )
    yield Claim(
        "in-bounds",
        in_range(slots[0], pages * page_size),
        twin=in_range(slots[0] + 1, pages * page_size),
        given=(page_size >= 1, in_range(mapped[0], pages)),
        by=facts[:1],
        near=near,
    )
    yield Claim(
        "distinct",
        Implies(equal(*slots), equal(*tokens)),
        twin=Implies(equal(*mapped), equal(*tokens)),
        given=(page_size >= 1, Implies(equal(*mapped), equal(*indices))),
        by=facts[2:],
        near=near,
    )
    yield Claim(
        "in-order",
        equal(substitute(slots[0], {mapped[0]: indices[0]}), token),
        twin=equal(slots[0], token),
        given=(page_size >= 1,),
        near=near,
    )


@theorem("masked-tiles", TILED, lemmas=(one_more_axis,))
def masked_tiles(spec: Spec) -> Iterator[Claim]:
    """For every head width and every tile, powers of two among them, the active lanes cover the
    head exactly once, and no program is idle."""
    place, on, count = spec(channel), equal(spec(active), 1), spec(tiles)
    a_lane = (d >= 1, in_range(program, count), in_range(lane, tile))
    yield Claim(
        "in-bounds",
        And(Implies(on, in_range(place, d)), Or(on, equal(spec(active), 0))),
        twin=in_range(place, d),
        given=a_lane,
    )
    yield Claim("busy", equal(spec(active, {lane: 0}), 1), twin=on, given=a_lane)
    elsewhere = spec(channel, {program: other(program), lane: other(lane)})
    yield Claim(
        "distinct",
        Implies(equal(place, elsewhere), all_equal((program, lane), (other(program), other(lane)))),
        twin=Implies(equal(lane, other(lane)), equal(place, elsewhere)),
        given=(in_range(lane, tile), in_range(other(lane), tile)),
        by=nest((program, other(program)), count, tile, (lane, other(lane)), tile)[2:],
    )
    (wanted,) = integers("wanted")
    yield Claim(
        "onto",
        And(equal(place, wanted), on, in_range(program, count), in_range(lane, tile)),
        twin=in_range(program, floor(d / tile)),
        given=(tile >= 1, in_range(wanted, d)),
        where={program: floor(wanted / tile), lane: Mod(wanted, tile)},
    )


@theorem("grouped-heads", GROUPS)
def grouped_heads(spec: Spec) -> Iterator[Claim]:
    """For all sizes with H = group H_kv, a query head's key head exists, and each key head serves
    one run of `group` consecutive query heads."""
    (group,) = integers("group")
    served = spec(kv_head, {H: group * H_kv})
    yield Claim(
        "in-range",
        And(in_range(served, H_kv), in_range(head - served * group, group)),
        twin=equal(served, Mod(head, H_kv)),
        given=(group >= 1, H_kv >= 1, in_range(head, group * H_kv)),
    )


@theorem("table-broadcast", TABLE_FORMS["tiled"], TABLE_FORMS["repeated"])
def table_broadcast(spec: Spec) -> Iterator[Claim]:
    """For all sizes and in each layout, a tiled or repeated table with one row for each token and
    a head axis of extent 1 broadcasts to the shape of the data's window. With the head axis in
    its neighbour's place it need not."""

    def broadcasts(table: list[Expr], window: list[Expr]) -> And:
        pairs_of_axes = zip(table, window, strict=True)
        return And(*(Or(equal(mine, 1), equal(mine, theirs)) for mine, theirs in pairs_of_axes))

    for form in ("tiled", "repeated"):
        width = spec.under(TABLE_FORMS[form])(columns, EVEN)
        for layout in LAYOUTS:
            window = [2 * pairs if letter == "d" else AXES[letter][1] for letter in layout]
            table = [{"h": 1, "d": width}.get(letter, AXES[letter][1]) for letter in layout]
            at = layout.index("h")
            misplaced = [*table[: at - 1], table[at], table[at - 1], *table[at + 1 :]]
            yield Claim(
                f"{form}-{layout}",
                broadcasts(table, window),
                twin=broadcasts(misplaced, window),
                given=tuple(size >= 1 for size in window),
            )


@theorem("prefix-cache-hit", BLOCK_HASH, CONSECUTIVE)
def prefix_cache_hit(spec: Spec) -> Iterator[Claim]:
    """Take the chained block hash as free of collisions, and as never giving the root. Then a hit
    implies the same tokens in the same block of the sequence, by induction on the block's index.
    Sequences that start from the same offset so have equal positions there, and under a static
    scaling the cached keys need no correction."""
    root, block = integers("root block")
    parents, blocks = (parent_hash, other(parent_hash)), (block, other(block))
    contents = (block_tokens, other(block_tokens))
    inputs = list(zip(parents, contents, strict=True))
    hit = equal(*(spec(block_hash, {parent_hash: one, block_tokens: two}) for one, two in inputs))
    model = (
        Implies(equal(*(hash_of(*both) for both in inputs)), all_equal(*inputs)),
        other(block) >= 0,
        *(Equivalent(equal(parents[k], root), equal(blocks[k], 0)) for k in (0, 1)),
    )
    positions = (spec(p, {boundary: 0, token: at * page_size + lane}) for at in blocks)
    same = And(equal(*blocks), equal(*contents), equal(*positions))
    hypothesis = Implies(equal(*parents), equal(blocks[0] - 1, blocks[1] - 1))
    for name, given in (("base", (equal(block, 0),)), ("step", (block >= 1, hypothesis))):
        yield Claim(
            name,
            Implies(hit, same),
            twin=Implies(equal(*contents), equal(*blocks)),
            given=(*model, *given),
            near={hash_of: Lambda(inputs[0], 2**parent_hash * 3**block_tokens), root: 0},
        )
