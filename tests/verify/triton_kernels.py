"""Triton kernels in several styles, each with a switch that plants one fault at a time."""

import torch
import triton
import triton.language as tl

import ropespec


def declare(function, **options):
    defaults = {"layout": "bshd", "dtypes": ("float32",), "contiguous": True}
    return ropespec.kernel(**defaults | options)(function)


@triton.jit
def _by_token(
    x, out, cos, sin, tokens, row_stride, token_stride, head_stride,
    HEADS: tl.constexpr, PAIRS: tl.constexpr, H: tl.constexpr, P: tl.constexpr, FAULT: tl.constexpr,
):  # fmt: skip
    program = tl.program_id(0) if FAULT == "int32" else tl.program_id(0).to(tl.int64)
    row, token = program // tokens, program % tokens
    head, pair = tl.arange(0, H)[:, None].to(tl.int64), tl.arange(0, P)[None, :]
    mask = (head < HEADS) & (pair < PAIRS)
    entry = program * PAIRS + pair
    if FAULT == "first-row":
        entry = token * PAIRS + pair
    if FAULT == "wraps-at-4096":
        entry = (row * tokens + token % 4096) * PAIRS + pair
    c = tl.load(cos + entry, mask=pair < (P if FAULT == "unmasked-table" else PAIRS))
    s = tl.load(sin + entry, mask=pair < PAIRS)
    if FAULT == "assumes-dense":
        head_stride = 2 * PAIRS
    source = x + row * row_stride + token * token_stride + head * head_stride + pair
    u, v = tl.load(source, mask=mask), tl.load(source + PAIRS, mask=mask)
    if FAULT == "sign":
        s = -s
    if FAULT == "clamp":
        u = tl.minimum(u, 1e6)
    if FAULT == "branch-on-data":
        u = tl.where(u > 1e6, 0.0, u)
    if FAULT == "through-integers":
        u = u.to(tl.int32).to(tl.float32)
    if FAULT == "undefined-lanes":
        u += 0.0 * tl.load(source, mask=pair < 0)
    if FAULT == "false-hint":
        program = tl.multiple_of(program, 16)
    target = out + (program * HEADS + head) * (2 * PAIRS) + pair
    if FAULT == "last-head":
        mask &= head < HEADS - 1
    tl.store(target, u * c - v * s, mask=mask)
    tl.store(target + PAIRS, v * c + u * s, mask=mask)
    if FAULT == "two-writers":
        tl.store(out + pair, 0.0, mask=(pair < PAIRS) & (program == 1))


def launch_by_token(x, cos, sin, fault=""):
    rows, tokens, heads, width = x.shape
    out = torch.empty(x.shape, dtype=x.dtype)
    programs = rows * tokens - (fault == "short-grid")
    if fault == "long-branch" and tokens > 300:
        sin = -sin
    if fault == "decode-branch" and tokens == 1 and rows > 1:
        sin = torch.zeros_like(sin)
    if fault == "one-odd-length" and tokens == 77:
        cos, sin = sin, cos
    if fault == "reads-data" and x[0, 0, 0, 0].item() > 1e6:
        sin = -sin
    if fault == "every-size-apart":
        tokens = len(range(tokens))
    if fault == "raises" and tokens > 100:
        raise ValueError("too long")
    blocks = map(triton.next_power_of_2, (heads, width // 2))
    _by_token[(programs,)](
        x, out, cos, sin, tokens, *x.stride()[:3], heads, width // 2, *blocks, fault
    )
    if fault == "scaled-after":
        out[:, :, 1].mul_(2)
    if fault == "changes-table":
        cos.neg_()
    return out


def by_token(fault="", **options):
    return declare(lambda x, cos, sin: launch_by_token(x, cos, sin, fault), **options)


@triton.jit
def _tiled(
    x, cos, sin, offsets, tokens, HEADS: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr, W: tl.constexpr, FAULT: tl.constexpr,
):  # fmt: skip
    """In place, interleaved, with a block of tokens for each program and a loop over heads."""
    blocks = tl.cdiv(tokens, BLOCK)
    row = (tl.program_id(0) // blocks).to(tl.int64)
    token = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)[:, None]
    channel, pair = tl.arange(0, W)[None, :], tl.arange(0, W // 2)[None, :]
    live = token < (tokens + 1 if FAULT == "one-past" else tokens)
    position = token + tl.load(offsets + (0 if FAULT == "first-offset" else row))
    c = tl.load(cos + position * (WIDTH // 2) + pair, mask=live & (pair < WIDTH // 2))
    s = tl.load(sin + position * (WIDTH // 2) + pair, mask=live & (pair < WIDTH // 2))
    at = x + (row * tokens + token) * (HEADS * WIDTH) + channel
    for _ in range(HEADS):
        u, v = tl.split(tl.reshape(tl.load(at, mask=live & (channel < WIDTH)), (BLOCK, W // 2, 2)))
        turned = tl.reshape(tl.join(u * c - v * s, v * c + u * s), (BLOCK, W))
        tl.store(at, turned, mask=live & (channel < WIDTH))
        at += 0 if FAULT == "stuck" else WIDTH


def tiled(fault=""):
    def rotate(x, cos, sin, offsets):
        rows, tokens, heads, width = x.shape
        grid = (rows * triton.cdiv(tokens, 4),)
        for _ in range(1 + (fault == "twice")):
            _tiled[grid](
                x, cos, sin, offsets, tokens, heads, width, 4, triton.next_power_of_2(width), fault
            )

    return declare(rotate, pairing="interleaved", inplace=True)


@triton.jit
def _flat(
    x, out, table, positions, count, HEADS: tl.constexpr, WIDTH: tl.constexpr, FAULT: tl.constexpr
):
    """One lane for each element of packed tokens, with a cache that holds cos and then sin."""
    at = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)
    live, channel = at < count, at % WIDTH
    position = tl.load(positions + at // (HEADS * WIDTH), mask=live, other=0)
    if FAULT == "int16":
        position = position.to(tl.int16).to(tl.int64)
    if FAULT == "next-position":
        position += 1
    low = channel < WIDTH // 2
    entry = table + position * WIDTH + channel % (WIDTH // 2)
    partner = tl.load(x + tl.where(low, at + WIDTH // 2, at - WIDTH // 2), mask=live)
    turned = tl.load(x + at, mask=live) * tl.load(entry)
    turned += tl.where(low, -partner, partner) * tl.load(entry + WIDTH // 2)
    tl.store(out + at, turned, mask=live)


def flat(fault=""):
    def rotate(x, cos_sin, positions):
        out = x if fault == "in-place" else torch.empty_like(x)
        _flat[lambda meta: (triton.cdiv(meta["count"], 64),)](
            x, out, cos_sin, positions, x.numel(), x.shape[1], x.shape[2], fault
        )
        return out

    return declare(rotate, layout="thd", inplace=fault == "in-place")


@triton.jit
def _by_sequence(
    x, out, cos, sin, offsets, cu_seqlens, tokens,
    HEADS: tl.constexpr, PAIRS: tl.constexpr, P: tl.constexpr, FAULT: tl.constexpr,
):  # fmt: skip
    """One program for each head of each sequence, which loops over its tokens."""
    sequence, head = tl.program_id(0), tl.program_id(1)
    start, stop = tl.load(cu_seqlens + sequence), tl.load(cu_seqlens + sequence + 1)
    if start == stop:
        return
    pair = tl.arange(0, P)
    for place in range(stop - start):
        position = tl.load(offsets + sequence) + (start + place if FAULT == "global" else place)
        c = tl.load(cos + position * PAIRS + pair, mask=pair < PAIRS)
        s = tl.load(sin + position * PAIRS + pair, mask=pair < PAIRS)
        at = ((start + place).to(tl.int64) * HEADS + head) * (2 * PAIRS) + pair
        u, v = tl.load(x + at, mask=pair < PAIRS), tl.load(x + at + PAIRS, mask=pair < PAIRS)
        tl.store(out + at, u * c - v * s, mask=pair < PAIRS)
        tl.store(out + at + PAIRS, v * c + u * s, mask=pair < PAIRS)


def by_sequence(fault=""):
    def rotate(x, cos, sin, offsets, cu_seqlens):
        (tokens, heads, width), out = x.shape, torch.empty_like(x)
        grid = (offsets.shape[0] - (fault == "last-sequence"), heads)
        block = triton.next_power_of_2(width // 2)
        _by_sequence[grid](
            x, out, cos, sin, offsets, cu_seqlens, tokens, heads, width // 2, block, fault
        )
        return out

    return declare(rotate, layout="thd")


@triton.autotune([triton.Config({"BLOCK": block}) for block in (2, 4)], key=[])
@triton.jit
def _on_three_axes(
    x, out, angles, tokens, HEADS: tl.constexpr, PAIRS: tl.constexpr, P: tl.constexpr,
    TOKEN_AXIS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Head-major, from a table of angles that all rows share."""
    slab = tl.program_id(1 - TOKEN_AXIS).to(tl.int64)
    token = tl.program_id(TOKEN_AXIS).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    pair = tl.arange(0, P)[None, :]
    mask = (token < tokens) & (pair < PAIRS)
    angle = tl.load(angles + token * PAIRS + pair, mask=mask)
    at = (slab * tokens + token) * (2 * PAIRS) + pair
    u, v = tl.load(x + at, mask=mask), tl.load(x + at + PAIRS, mask=mask)
    tl.store(out + at, u * tl.cos(angle) - v * tl.sin(angle), mask=mask)
    tl.store(out + at + PAIRS, tl.fma(u, tl.sin(angle), v * tl.cos(angle)), mask=mask)


def tuned():
    """Its tokens are on the grid's second axis, which ends at 65,535."""

    def rotate(x, angles):
        (rows, heads, tokens, width), out = x.shape, torch.empty_like(x)
        _on_three_axes[lambda meta: (rows * heads, triton.cdiv(tokens, meta["BLOCK"]))](
            x, out, angles, tokens, heads, width // 2, triton.next_power_of_2(width // 2), 1
        )
        return out

    return declare(rotate, layout="bhsd", shared_table=True)


def among_torch_operations():
    """Slices, gathers and joins in torch, around two launches whose turns add up to one."""

    def rotate(x, cos, sin, positions):
        cos, sin = (table[:, : table.shape[1] // 2][positions] for table in (cos, sin))
        width = 2 * cos.shape[-1]
        still = launch_by_token(x[..., :width], torch.ones_like(cos), torch.zeros_like(sin))
        return torch.cat([launch_by_token(still, cos, sin), x[..., width:]], -1)

    return declare(rotate, table="tiled", partial=True)


def with_gradient(transposed):
    class Rotate(torch.autograd.Function):
        @staticmethod
        def forward(context, x, cos, sin):
            context.save_for_backward(cos, sin)
            return launch_by_token(x, cos, sin)

        @staticmethod
        def backward(context, gradient):
            cos, sin = context.saved_tensors
            return launch_by_token(gradient, cos, -sin if transposed else sin), None, None

    return declare(lambda x, cos, sin: Rotate.apply(x, cos, sin), backward=True)
