"""A slot's elements in each layout of a paged cache."""

from collections.abc import Iterator
from math import prod

from sympy import And, Implies, S

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import Point, all_equal, equal, in_range, integers, substitute
from ropespec.proofs.theorem import Claim, Fact, theorem
from ropespec.proofs.theorems.indexing.layouts import nest, one_more_axis, other
from ropespec.spec.rotation import d
from ropespec.spec.storage.addressing import page_size, slot
from ropespec.spec.storage.cache import (
    CACHE_ADDRESSES,
    CACHE_LAYOUTS,
    SLOT,
    n_pages,
    pack,
    page,
    page_entry,
    part_start,
)
from ropespec.spec.storage.layout import H, address, channel, head

packs, which_pack, in_pack = integers("packs which_pack in_pack")


@theorem("cache-slots", SLOT, *CACHE_ADDRESSES.values(), lemmas=(one_more_axis,))
def cache_slots(spec: Spec) -> Iterator[Claim]:
    """For all sizes, a slot of the cache has a page and an entry that are in range, and that give
    the slot back. So it is with a channel and its pack, if packs divide the width. In each layout,
    elements that differ in any index are in bounds and do not overlap, so neither do distinct
    slots. MLA's channels are counted from the start of the entry."""
    block, entry = (spec.under(SLOT)(symbol) for symbol in (page, page_entry))
    yield Claim(
        "slot",
        And(
            in_range(block, n_pages),
            in_range(entry, page_size),
            equal(block * page_size + entry, slot),
        ),
        twin=equal(block, slot),
        given=(page_size >= 1, in_range(slot, n_pages * page_size)),
    )
    yield from _apart(spec, "paged", {head: H, channel: d}, {})
    _, _, outer, _, inner = CACHE_LAYOUTS["split"].index
    yield Claim(
        "pack",
        And(in_range(outer, packs), in_range(inner, pack), equal(outer * pack + inner, channel)),
        twin=equal(outer, channel),
        given=(pack >= 1, in_range(channel, packs * pack)),
    )
    named = {d: packs * pack, outer: which_pack, inner: in_pack}
    yield from _apart(spec, "split", {head: H, which_pack: packs, in_pack: pack}, named)
    yield from _apart(spec, "mla", {part_start + channel: d}, {})


def _apart(spec: Spec, name: str, element: Point, named: Point) -> Iterator[Claim]:
    """`element` gives each index within a slot, and its extent."""
    layout, ranges = CACHE_LAYOUTS[name], {page: n_pages, page_entry: page_size, **element}
    second = {symbol: other(symbol) for index in ranges for symbol in index.free_symbols}
    place = substitute(spec.under(layout.clause)(address), named)
    facts: tuple[Fact, ...] = ()
    inner, span = S.Zero, S.One
    for index, extent in reversed(list(zip(layout.index, layout.shape, strict=True))):
        index, extent = substitute(index, named), substitute(extent, named)
        indices, offsets = ((each, substitute(each, second)) for each in (index, inner))
        facts += nest(indices, extent, span, offsets, span)
        inner, span = inner + index * span, span * extent
    inside = tuple(in_range(index, extent) for index, extent in ranges.items())
    count, near = prod(ranges.values()), dict.fromkeys(ranges.values(), S(2))
    yield Claim(
        f"{name}-in-bounds",
        in_range(place, count),
        twin=in_range(place + 1, count),
        given=inside,
        by=facts,
        near=near | {n_pages: 4, page: 3},
    )
    elsewhere = substitute(place, second)
    yield Claim(
        f"{name}-distinct",
        Implies(
            equal(place, elsewhere), all_equal(ranges, (substitute(i, second) for i in ranges))
        ),
        twin=equal(place, elsewhere),
        given=(*inside, *(substitute(bound, second) for bound in inside)),
        by=facts,
        near=near,
    )
