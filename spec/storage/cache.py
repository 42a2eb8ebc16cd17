"""Where a token's key and value go in a paged cache, and what else a fused kernel may not touch."""

from dataclasses import dataclass

from sympy import Expr, Mod, floor

from ropespec.spec.clause import Clause
from ropespec.spec.notation import integer
from ropespec.spec.rotation import d
from ropespec.spec.storage.addressing import page_size, slot
from ropespec.spec.storage.layout import H, address, channel, head

n_pages = integer("n_pages", "the number of pages, or blocks, in the cache")
pack = integer("pack", "the number of channels that a split cache keeps together: a divisor of d")
part_start = integer("part_start", "0 for MLA's latent, and the latent's width for its rotary key")

page = integer("page", "the page that holds the slot")
page_entry = integer("page_entry", "the slot's place in its page")

SLOT = Clause(
    "cache.slot",
    "Slots are numbered page after page. A page need not hold a power of two of them.",
    {page: floor(slot / page_size), page_entry: Mod(slot, page_size, evaluate=False)},
)

CACHE_WRITE = Clause(
    "cache.write",
    "Each token's key arrives in its slot as the last stage left it. Its value arrives as it was "
    "given, but for quantising. No two tokens of a call have one slot.",
)

CACHE_KEPT = Clause(
    "cache.kept",
    "Every other bit of the cache is unchanged. A token whose slot is -1 is padding, and writes "
    "nothing there.",
)

PACKED_QKV = Clause(
    "packed-qkv",
    "A packed projection holds each token's query heads, then its key heads, then its value "
    "heads. The values do not change.",
)


@dataclass(frozen=True)
class CacheLayout:
    """An element's index and the cache's extent, on each axis. The clause is made of both."""

    clause: Clause
    index: tuple[Expr, ...]
    shape: tuple[Expr, ...]


def _layout(name: str, text: str, *axes: tuple[Expr, Expr]) -> CacheLayout:
    place = 0
    for index, extent in ((page, n_pages), *axes):
        place = place * extent + index
    clause = Clause(f"cache.{name}", text, {address: place})
    return CacheLayout(clause, *zip((page, n_pages), *axes, strict=True))


CACHE_LAYOUTS = {
    "paged": _layout(
        "paged",
        "Axes are page, entry, head, channel.",
        (page_entry, page_size),
        (head, H),
        (channel, d),
    ),
    "split": _layout(
        "split",
        "Axes are page, head, pack of channels, entry, channel within the pack. Values have packs "
        "of one channel.",
        (head, H),
        (floor(channel / pack), floor(d / pack)),
        (page_entry, page_size),
        (Mod(channel, pack, evaluate=False), pack),
    ),
    "mla": _layout(
        "mla",
        "Axes are page, entry, channel. An entry's d channels are the latent, then the rotary key.",
        (page_entry, page_size),
        (part_start + channel, d),
    ),
}

CACHE_ADDRESSES = {name: layout.clause for name, layout in CACHE_LAYOUTS.items()}
