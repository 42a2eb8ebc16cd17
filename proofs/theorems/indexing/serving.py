"""Table rows, packed sequences, paged caches, tiles, grouped heads and prefix caches."""

from collections.abc import Iterator
from math import prod

from sympy import And, Eq, Equivalent, Expr, Implies, Lambda, Mod, Or, Symbol, floor
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import Point, all_equal, equal, in_range, integers, substitute
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.indexing.channels import EVEN, HALF, INTERLEAVED, channels, pairs
from ropespec.proofs.theorems.indexing.layouts import nest, one_more_axis, other
from ropespec.proofs.theorems.ropes import of_ropes, sample
from ropespec.spec.attention import GROUPS, H_kv, kv_head
from ropespec.spec.channels import TABLE_FORMS, column, columns, served
from ropespec.spec.notation import either
from ropespec.spec.rotation import d, i, p
from ropespec.spec.storage.addressing import (
    BLOCK_HASH,
    PAGED,
    TILED,
    active,
    block_hash,
    block_tokens,
    extra_keys,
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
    B,
    H,
    S,
    address,
    boundary,
    channel,
    head,
    offset,
    row,
    token,
)

rows, pages = integers("rows pages")


@theorem("table-rows", CONSECUTIVE)
def table_rows(spec: Spec) -> Iterator[Claim]:
    """For all sizes, the S >= 1 tokens from an offset that is not negative all find their row in a
    table if and only if offset + S is at most its number of rows."""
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
    """For all sizes, a packed token has the position that it would have if its sequence were alone.
    Positions restart from the offset at each boundary, and rise by 1 from token to token."""
    alone = spec(p, {boundary: 0, token: token - boundary})
    yield Claim(
        "position",
        And(
            equal(spec(p), alone),
            equal(spec(p, {token: boundary}), offset),
            equal(spec(p, {token: token + 1}), spec(p) + 1),
        ),
        twin=equal(spec(p), spec(p, {boundary: 0})),
        given=(boundary >= 0, boundary <= token),
    )


@theorem("paged-slots", PAGED, lemmas=(one_more_axis,))
def paged_slots(spec: Spec) -> Iterator[Claim]:
    """For all sizes, a block table of `listed` pages has the page of each of the first
    listed * page_size tokens. A token keeps its place within the page that the table gives it. If
    the table lists distinct pages of the cache, slots are in bounds and distinct. With pages in
    order, the slot is the token."""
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
        "place",
        And(in_range(inside[0], page_size), equal(slots[0] - mapped[0] * page_size, inside[0])),
        twin=equal(slots[0], token),
        given=(page_size >= 1,),
        near=near,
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
        equal(slots[0], token),
        twin=equal(slots[0], indices[0]),
        given=(page_size >= 1, equal(mapped[0], indices[0])),
        near={page_of: Lambda(token, token)},
    )


@theorem("masked-tiles", TILED, lemmas=(one_more_axis,))
def masked_tiles(spec: Spec) -> Iterator[Claim]:
    """For every head width and every tile, powers of two among them, the active lanes cover the
    head exactly once. The programs are the fewest that reach its end, and none is idle."""
    place, on, count = spec(channel), equal(spec(active), 1), spec(tiles)
    a_lane = (d >= 1, in_range(program, count), in_range(lane, tile))
    yield Claim(
        "in-bounds",
        And(Implies(on, in_range(place, d)), Or(on, equal(spec(active), 0))),
        twin=in_range(place, d),
        given=a_lane,
    )
    (enough,) = integers("enough")
    yield Claim(
        "fewest",
        equal(count, enough),
        twin=equal(count * tile, d),
        given=(d >= 1, tile >= 1, in_range(enough * tile - d, tile)),
    )
    yield Claim("busy", equal(spec(active, {lane: 0}), 1), twin=on, given=a_lane)
    elsewhere = spec(channel, {program: other(program), lane: other(lane)})
    yield Claim(
        "distinct",
        Implies(equal(place, elsewhere), all_equal((program, lane), (other(program), other(lane)))),
        twin=Implies(equal(lane, other(lane)), equal(place, elsewhere)),
        given=(in_range(lane, tile), in_range(other(lane), tile)),
        by=nest((program, other(program)), enough, tile, (lane, other(lane)), tile)[2:],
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
@of_ropes({"plain": sample()})
def grouped_heads(spec: Spec) -> Iterator[Claim]:
    """For all sizes with H = group H_kv, a query head's key head exists, and each key head serves
    one run of `group` consecutive query heads."""
    group, run = integers("group run")
    serving = spec(kv_head, {H: group * H_kv})
    a_head = (group >= 1, H_kv >= 1, in_range(head, group * H_kv))
    yield Claim("in-range", in_range(serving, H_kv), twin=in_range(serving + 1, H_kv), given=a_head)
    yield Claim(
        "runs",
        equal(serving, run),
        twin=equal(serving, Mod(head, H_kv)),
        given=(*a_head, in_range(head - run * group, group)),
    )


@theorem(
    "table-broadcast",
    *LAYOUTS.values(),
    TABLE_FORMS["tiled"],
    TABLE_FORMS["repeated"],
    HALF,
    INTERLEAVED,
)
def table_broadcast(spec: Spec) -> Iterator[Claim]:
    """Take a contiguous table with a row for each token, in the layout's order, and give it an axis
    of extent 1 where the layout has its heads. For all sizes and in each layout, broadcasting then
    gives each element of every head the entry in its own token's row and its own channel's column.
    That column serves the channel's pair, if the table is tiled for the half pairing or repeated
    for the interleaved one. In bhsd with H = S, the new axis in the tokens' place broadcasts too,
    and gives an element the row of its head's number."""

    def read(layout: str, extents: Point) -> Expr:
        """The offset that broadcasting reads: an axis of extent 1 ignores its index."""
        axes = [AXES[letter] for letter in layout]
        indices = {at: either(Eq(extents.get(size, size), 1), 0, at) for at, size in axes}
        return spec.under(LAYOUTS[layout])(address, {**indices, **extents})

    (width,) = integers("width")
    own_rows = {
        "bhsd": row * S + token,
        "bshd": row * S + token,
        "sbhd": token * B + row,
        "thd": token,
    }
    for layout, own_row in own_rows.items():
        got = read(layout, {H: 1, d: width})
        yield Claim(
            layout,
            equal(got, own_row * width + channel),
            twin=equal(got, (own_row + head) * width + channel),
            given=(*(in_range(*AXES[letter]) for letter in layout[:-1]), in_range(channel, width)),
        )
    for form, pairing in (("tiled", HALF), ("repeated", INTERLEAVED)):
        table, places = spec.under(TABLE_FORMS[form]), channels(spec.under(pairing), i, 0)
        found = [table(served, {**EVEN, column: place}) for place in places]
        yield Claim(
            form,
            And(equal(table(columns, EVEN), 2 * pairs), all_equal(found, (i, i))),
            twin=all_equal(found, places),
            given=(in_range(i, pairs),),
        )
    got = read("bhsd", {H: S, S: 1, d: width})
    yield Claim(
        "misplaced",
        equal(got, (row * S + head) * width + channel),
        twin=equal(got, own_rows["bhsd"] * width + channel),
        given=(in_range(row, B), in_range(head, S), in_range(token, S), in_range(channel, width)),
    )


@theorem("prefix-cache-hit", BLOCK_HASH, CONSECUTIVE)
def prefix_cache_hit(spec: Spec) -> Iterator[Claim]:
    """Take the chained block hash as free of collisions, and as never giving the root. Then, by
    induction on the block's index, a hit implies the same index, the same tokens and the same extra
    keys, such as an adapter or an image, in this block and in all before it. In sequences that
    start from the same offset, the block's tokens then have the same positions."""
    # `earlier` is the tokens and extra keys of all the blocks before this one, as one number.
    root, block, earlier = integers("root block earlier")
    ours = (parent_hash, block_tokens, extra_keys, block, earlier)
    theirs = {symbol: other(symbol) for symbol in ours}
    hit = equal(spec(block_hash), spec(block_hash, theirs))

    def same(*symbols: Symbol) -> Boolean:
        return all_equal(symbols, map(other, symbols))

    # Only what the clause really hashes is taken to be told apart.
    calls = spec(block_hash).atoms(hash_of)
    injective = [
        Implies(equal(call, twin), all_equal(call.args, twin.args))
        for call, twin in ((call, substitute(call, theirs)) for call in calls)
    ]
    rooted = And(
        Equivalent(equal(parent_hash, root), equal(block, 0)),
        Implies(equal(block, 0), equal(earlier, 0)),
    )
    model = (*injective, other(block) >= 0, rooted, substitute(rooted, theirs))
    positions = [
        spec(p, {boundary: 0, token: at * page_size + lane}) for at in (block, other(block))
    ]
    hypothesis = Implies(same(parent_hash), same(block, earlier))
    inputs = ours[: max((len(call.args) for call in calls), default=1)]
    by_primes = Lambda(inputs, prod(map(pow, (2, 3, 5), inputs)))
    for name, given in (("base", (equal(block, 0),)), ("step", (block >= 1, hypothesis))):
        yield Claim(
            name,
            Implies(hit, And(same(block, block_tokens, extra_keys, earlier), equal(*positions))),
            twin=Implies(same(block_tokens), hit),
            given=(*model, *given),
            near={hash_of: by_primes, root: 0},
        )
