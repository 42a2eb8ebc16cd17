"""Triton kernels that read outside a tensor and throw the value away. Their results are right."""

import torch
import triton
import triton.language as tl
from faults.kernels.subject import faulty

# The interpreter is slow, and a width that is no power of two is all that these need.
_OPTIONS = {"layout": "thd", "contiguous": True, "request": {"select": "d6"}}


@triton.jit
def _turn(x, out, cos, sin, start, pair, PAIRS: tl.constexpr, MASKED: tl.constexpr):
    live = pair < PAIRS
    loaded = live if MASKED else pair >= 0
    a, b = tl.load(x + start + pair, loaded), tl.load(x + start + PAIRS + pair, loaded)
    tl.store(out + start + pair, a * cos - b * sin, live)
    tl.store(out + start + PAIRS + pair, b * cos + a * sin, live)


@triton.jit
def _kernel(x, out, cos, sin, heads, PAIRS: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    head, pair = tl.program_id(0), tl.arange(0, BLOCK)
    entry, live = head // heads * PAIRS + pair, pair < PAIRS
    if FAULT == "prefetch":
        tl.load(cos + entry + PAIRS, live)
    if FAULT == "table":
        live = pair <= PAIRS
    cosines, sines = tl.load(cos + entry, live), tl.load(sin + entry, live)
    _turn(x, out, cosines, sines, 2 * head * PAIRS, pair, PAIRS, FAULT != "data")


def _launch(x, cos, sin, fault):
    out, (tokens, heads, _), pairs = torch.empty_like(x), x.shape, cos.shape[-1]
    _kernel[(tokens * heads,)](x, out, cos, sin, heads, pairs, triton.next_power_of_2(pairs), fault)
    return out


@faulty("harmless-looking-overread", "out-of-bounds", **_OPTIONS)
def mask_one_lane_too_wide(x, cos, sin):
    return _launch(x, cos, sin, "table")


@faulty("harmless-looking-overread", "out-of-bounds", **_OPTIONS)
def only_the_stores_masked(x, cos, sin):
    return _launch(x, cos, sin, "data")


@faulty("harmless-looking-overread", "out-of-bounds", **_OPTIONS)
def next_row_prefetched(x, cos, sin):
    return _launch(x, cos, sin, "prefetch")


@faulty(None, **_OPTIONS)
def every_access_masked(x, cos, sin):
    return _launch(x, cos, sin, None)
