"""Probes: the shape, the positions and the data of a call, each chosen to hunt a mistake.

A probe's name is part of case ids. To change what it draws, give it a new name.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from ropespec.oracle.cases.conditions import Conditions
from ropespec.oracle.cases.limits import DryRun

FAR = 2**20 + 2

# How many probes a setting gets.
Depth = Literal["brief", "broad", "full"]
DEPTHS = get_args(Depth)


@dataclass(frozen=True)
class Probe:
    name: str
    purpose: str
    batch: int = 2
    tokens: int = 29
    heads: int = 3
    kv_heads: int = 1
    positions: str = "edges"  # or prefill, scattered, ascending, inner, runs, tree, reversed, early
    reach: int = 2**17 + 2  # the call's largest position, plus one
    data: str = "random"  # or basis, tiny, huge, integers, lopsided, top-heavy
    cached: int = 0  # attention only: keys that come before the queries
    equal_axes: tuple[int, ...] = ()  # those of a position that agree
    long_axis: int | None = None  # of a grid: it takes nearly all the tokens
    moves: str = "scattered"  # of a shift; or uniform, tail, rolled
    conditions: Conditions = Conditions()  # noqa: RUF009 (it is frozen)
    one_dtype: bool = False  # the mistake does not depend on the dtype
    for_positions: bool = False  # nothing but its positions tells it from other probes
    at_switch: bool = False  # its reach is all that matters, so it is never shortened
    large_cache: bool = False  # it is worth a whole cache that is much larger than usual
    dry_run: DryRun | None = None
    mixed: bool = False  # it is one of those that cover pairs of features
    many_heads: bool = False  # it may have so many that they are drawn and judged more cheaply
    # Of packed sequences, the longest being `tokens`. By default they vary, and one more is empty.
    lengths: tuple[int, ...] | None = None
    multiple: int = 1  # of which each of those lengths is one
    choices: tuple[tuple[str, Any], ...] = ()  # of a fused kernel's features, by name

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
EDGES = Probe(
    "edges",
    "positions or angles that are rounded, or that wrap at a power of two",
    for_positions=True,
)
FAR_EDGES = Probe(
    "far",
    "a lost phase or amplitude, out to the last position",
    tokens=37,
    reach=FAR,
    for_positions=True,
    large_cache=True,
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

NEAREST = Probe(
    "nearest",
    "results that are truncated, or otherwise not rounded to nearest",
    batch=1,
    tokens=17,
    heads=2,
    positions="prefill",
    data="lopsided",
)

EMPTY = replace(SMALL, name="empty", purpose="a call with no tokens", tokens=0, one_dtype=True)
_GRID = Probe("", "a grid axis that ends at 65,535", heads=1, one_dtype=True)
LARGE = (
    replace(_GRID, name="many-tokens", batch=1, tokens=65_539, positions="prefill"),
    replace(_GRID, name="many-rows", batch=65_539, tokens=1, positions="scattered", reach=4099),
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
            for_positions=True,
            at_switch=True,
        )
        for step in (-1, 0, 1, 2)
    )
