"""Triton kernels with hints, chosen pointers, lengths that Python reads, and their own angles."""

import math
from functools import cache

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from verify.triton_kernels import declare

# Real calls that only cross-check a proof are shorter than this.
LONG = 300


@triton.jit
def _hinted(x, out, cos, sin, heads, tokens, WIDTH: tl.constexpr, FAULT: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    start = tl.multiple_of(row * WIDTH, 8 if FAULT == "multiple" else 4)
    lane = tl.max_contiguous(tl.multiple_of(tl.arange(0, 16), 16), 16)
    pair = tl.max_constancy(lane // 2, 4 if FAULT == "constancy" else 2)
    mate = lane ^ 1
    if FAULT == "contiguous":
        mate = tl.max_contiguous(mate, 2)
    if FAULT == "remainder":
        lane = tl.max_contiguous(lane % WIDTH, 16)
    tl.assume(tokens < (300 if FAULT == "assumption" else 2**30))
    mask, entry = pair < WIDTH // 2, row // heads * (WIDTH // 2) + pair
    at = tl.multiple_of(x + start, 16)
    u, v = tl.load(at + lane, mask), tl.load(at + mate, mask)
    c, s = tl.load(cos + entry, mask), tl.load(sin + entry, mask)
    tl.store(out + start + lane, u * c + tl.where(lane % 2 == 0, -v, v) * s, mask)


def hinted(fault=""):
    def rotate(x, cos, sin):
        (_, heads, width), out = x.shape, torch.empty_like(x)
        _hinted[(len(x) * heads,)](x, out, cos, sin, heads, int(x.shape[0]), width, fault)
        return out

    return declare(rotate, layout="thd", pairing="interleaved")


@triton.jit
def _q_or_k(q, k, cos, sin, q_heads, k_heads, PAIRS: tl.constexpr, FAULT: tl.constexpr):
    token, head, pair = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, 8)
    mask = pair < PAIRS
    c, s = tl.load(cos + token * PAIRS + pair, mask), tl.load(sin + token * PAIRS + pair, mask)
    if head < q_heads:
        at = q + (token * q_heads + head) * 2 * PAIRS
    else:
        at = k + (token * k_heads + head - q_heads) * 2 * PAIRS
    source = at
    if FAULT == "reads-the-table":
        source = tl.where(token == 300, cos, at)
    if FAULT == "all-in-q":
        at = tl.where(token == 300, q, at)
    if FAULT == "past-k":
        at += tl.where((token == 300) & (head >= q_heads), 1, 0)
    u, v = tl.load(source + pair, mask), tl.load(source + PAIRS + pair, mask)
    tl.store(at + pair, u * c - v * s, mask)
    tl.store(at + PAIRS + pair, v * c + u * s, mask)


def q_or_k(fault=""):
    def rotate(q, k, cos, sin):
        tokens, heads, width = q.shape
        _q_or_k[tokens, heads + k.shape[1]](q, k, cos, sin, heads, k.shape[1], width // 2, fault)

    return declare(rotate, layout="thd", inplace=True)


@triton.jit
def _packed(
    x, out, cos, sin, offsets, cu_seqlens, longest, HEADS: tl.constexpr, PAIRS: tl.constexpr
):
    sequence, step = tl.program_id(1), tl.program_id(0).to(tl.int64)
    start, stop = tl.load(cu_seqlens + sequence), tl.load(cu_seqlens + sequence + 1)
    head, pair = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    live = (step < stop - start) & (step < longest) & (pair < PAIRS)
    entry = (tl.load(offsets + sequence) + step) * PAIRS + pair
    c, s = tl.load(cos + entry, live), tl.load(sin + entry, live)
    at, mask = ((start + step) * HEADS + head) * 2 * PAIRS + pair, live & (head < HEADS)
    u, v = tl.load(x + at, mask), tl.load(x + at + PAIRS, mask)
    tl.store(out + at, u * c - v * s, mask)
    tl.store(out + at + PAIRS, v * c + u * s, mask)


def by_longest(fault=""):
    def rotate(x, cos, sin, offsets, cu_seqlens):
        lengths, out = cu_seqlens[1:] - cu_seqlens[:-1], torch.empty_like(x)
        assert (offsets + lengths <= len(cos) - (fault == "strict")).all()
        longest = int(lengths.max())
        if fault == "shortest":
            longest = lengths.min().item()
        if fault == "first":
            longest = int(lengths[0])
        if fault == "capped":
            longest = min(longest, LONG)
        arguments = x, out, cos, sin, offsets, cu_seqlens, longest, x.shape[1], cos.shape[1]
        _packed[longest, len(lengths)](*arguments)
        return out

    return declare(rotate, layout="thd", max_batch=65_535)


@triton.jit
def _own_angles(
    x, out, positions, ladder, base,
    HEADS: tl.constexpr, PAIRS: tl.constexpr, BLOCK: tl.constexpr, WAY: tl.constexpr,
    FAULT: tl.constexpr,
):  # fmt: skip
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    pair = tl.arange(0, BLOCK)
    mask, position, rung = pair < PAIRS, tl.load(positions + token), pair
    if FAULT == "wraps":
        position %= 65_536
    if FAULT == "token":
        position = tl.where(token == 300, token, position)
    if FAULT == "last-rung":
        rung = tl.minimum(pair, PAIRS - 2)
    if FAULT == "by-head":
        rung = tl.where((head == 2) & (pair == 3), 2, pair)
    if WAY == "loaded":
        angle = position.to(tl.float32) * tl.load(ladder + rung, mask)
    elif WAY == "pow":
        angle = position / libdevice.pow(base, rung / PAIRS)
    else:
        angle = position * tl.exp(-tl.log(base) * rung / PAIRS)
    c, s = tl.cos(angle), tl.sin(-angle if FAULT == "reversed" else angle)
    at = (token * HEADS + head) * 2 * PAIRS + pair
    u, v = tl.load(x + at, mask), tl.load(x + at + PAIRS, mask)
    tl.store(out + at, u * c - v * s, mask)
    tl.store(out + at + PAIRS, v * c + u * s, mask)


@cache
def _ladder(base, pairs):
    return torch.exp(-math.log(base) * torch.arange(pairs) / pairs)


def own_angles(fault="", way="exp"):
    def rotate(x, positions, rope):
        (tokens, heads, width), out, base = x.shape, torch.empty_like(x), float(rope.base)
        ladder, pairs = _ladder(base, width // 2), width // 2
        if fault == "doubles-its-cache":
            ladder.mul_(2)
        sizes = heads, pairs, triton.next_power_of_2(pairs)
        _own_angles[tokens, heads](x, out, positions, ladder, base, *sizes, way, fault)
        return out

    return declare(rotate, layout="thd")
