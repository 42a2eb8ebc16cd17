"""Probes: the shape, the positions and the data of a call, each chosen to hunt a mistake.

A probe's name is part of case ids. To change what it draws, give it a new name.
"""

from dataclasses import dataclass, replace

FAR = 2**20 + 2


@dataclass(frozen=True)
class Manner:
    """What a call involves besides its values. A file of vectors cannot carry any of it."""

    memory: str = "contiguous"  # or fused, transposed, sliced
    mode: str = "plain"  # or autocast, inference, compiled, tf32, cast, meta, overwritten
    gradient: str | None = None  # random, or broadcast as from a sum
    index_dtype: str = "int64"
    stray: str | None = None  # before or after: a position outside the table, which is left open


@dataclass(frozen=True)
class Probe:
    name: str
    purpose: str
    batch: int = 2
    tokens: int = 29
    heads: int = 3
    kv_heads: int = 1
    positions: str = "edges"  # or prefill, scattered, ascending, inner, runs, tree
    reach: int = 2**17 + 2  # the call's largest position, plus one
    data: str = "random"  # or basis, tiny, huge, integers
    cached: int = 0  # attention only: keys that come before the queries
    manner: Manner = Manner()
    one_dtype: bool = False  # the mistake does not depend on the dtype

    @property
    def large(self) -> bool:
        return self.batch * self.tokens > 65_535


PREFILL = Probe(
    "prefill",
    "a wrong sign, pairing, frequency or head, at the first positions",
    tokens=11,
    heads=6,
    kv_heads=3,
    positions="prefill",
)
EDGES = Probe("edges", "positions or angles that are rounded, or that wrap at a power of two")
FAR_EDGES = Probe(
    "far", "a lost phase or amplitude, out to the last position", tokens=37, reach=FAR
)
BASIS = Probe("basis", "a small error in one table entry", heads=2, reach=4099, data="basis")
DECODE = Probe("decode", "one row's position used for all", batch=13, tokens=1, kv_heads=2, heads=4)

SMALL = Probe("", "", tokens=7, positions="scattered", reach=1000)
FULL = (
    PREFILL,
    EDGES,
    FAR_EDGES,
    BASIS,
    DECODE,
    replace(
        SMALL,
        name="rows",
        purpose="rows that differ by more than a shift",
        batch=5,
        positions="inner",
    ),
    replace(SMALL, name="tiny", purpose="data that passes through a narrower range", data="tiny"),
    replace(SMALL, name="huge", purpose="data that overflows on its way", data="huge"),
    replace(SMALL, name="integers", purpose="any inexact step, bit for bit", data="integers"),
    replace(SMALL, name="single", purpose="axes of size 1", batch=1, tokens=1, heads=1),
    replace(SMALL, name="one-head", purpose="a head axis that is squeezed away", heads=1),
    replace(
        SMALL,
        name="square",
        purpose="axes that are confused when their sizes agree",
        batch=4,
        tokens=4,
        heads=4,
        kv_heads=4,
    ),
    replace(
        SMALL,
        name="many-heads",
        purpose="heads past the first block",
        batch=1,
        tokens=3,
        heads=35,
        kv_heads=7,
    ),
    replace(
        SMALL,
        name="most-heads",
        purpose="as many heads as DeepSeek has",
        batch=1,
        tokens=2,
        heads=128,
        kv_heads=8,
        one_dtype=True,
    ),
    replace(
        SMALL,
        name="aligned",
        purpose="a fast path for sizes that fill whole blocks",
        batch=1,
        tokens=64,
        heads=8,
        kv_heads=2,
    ),
    replace(
        SMALL,
        name="chunk",
        purpose="consecutive positions taken to start at 0",
        positions="runs",
        one_dtype=True,
    ),
    replace(
        SMALL,
        name="tree",
        purpose="positions taken for consecutive, by their ends or their order",
        positions="tree",
        one_dtype=True,
    ),
    Probe(
        "long",
        "tokens past the first block",
        batch=1,
        tokens=261,
        heads=1,
        positions="prefill",
    ),
)
BROAD = (PREFILL, EDGES, FAR_EDGES, BASIS, DECODE)
BRIEF = (PREFILL, EDGES)

EMPTY = replace(SMALL, name="empty", purpose="a call with no tokens", tokens=0, one_dtype=True)
_GRID = Probe("", "a grid axis that ends at 65,535", heads=1, one_dtype=True)
LARGE = (
    replace(_GRID, name="many-tokens", batch=1, tokens=65_539, positions="prefill"),
    replace(_GRID, name="many-rows", batch=65_539, tokens=1, positions="scattered", reach=4099),
)

# An attention kernel may mask by row where it has one set of positions, so those always ascend.
GAPS = Probe(
    "gaps",
    "rows taken for positions, or wrong frequencies at long distances",
    tokens=7,
    heads=6,
    kv_heads=2,
    positions="ascending",
    reach=4099,
)
_CACHED = replace(
    GAPS, name="decode", purpose="a query put at its row, not its position", tokens=1, cached=12
)
ATTENTION_BRIEF = (replace(PREFILL, tokens=7), GAPS, _CACHED)
ATTENTION_FULL = (
    *ATTENTION_BRIEF,
    replace(GAPS, name="near", purpose="a small error, where budgets are tight", reach=60),
    replace(GAPS, name="far", purpose="angles rounded at long positions", reach=2**17 + 2),
    replace(_CACHED, name="chunk", purpose="a mask aligned by row", tokens=3, reach=300),
    replace(
        _CACHED,
        name="ring",
        purpose="cached keys assumed to be in order",
        tokens=3,
        positions="scattered",
        reach=300,
    ),
    replace(_CACHED, name="long-cache", purpose="keys past the first block", batch=1, cached=130),
    replace(
        GAPS,
        name="long",
        purpose="queries past the first block",
        batch=1,
        tokens=67,
        heads=1,
        kv_heads=1,
        reach=300,
        one_dtype=True,
    ),
    replace(GAPS, name="single", purpose="axes of size 1", batch=1, tokens=1, heads=1, kv_heads=1),
    replace(GAPS, name="square", purpose="confused axes", batch=4, tokens=4, heads=4, kv_heads=4),
)


def around(switch: int, template: Probe) -> tuple[Probe, ...]:
    """Calls whose lengths lie on both sides of the one at which the frequencies change."""
    return tuple(
        replace(
            template,
            name=f"length-{switch + step}",
            purpose="a switch of frequencies at the wrong length, or by the wrong token",
            tokens=5,
            positions="inner",
            reach=switch + step,
        )
        for step in (-1, 0, 1, 2)
    )
