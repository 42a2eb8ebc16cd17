"""Correct kernels in the manners of well-known projects. None is a copy of theirs."""

import torch
import triton
import triton.language as tl
from verify.triton_kernels import declare


@triton.jit
def _blocked(
    out, x, cos, sin, offsets, cu_seqlens, length, cache_rows,
    out_row, out_token, out_head, x_row, x_token, x_head,
    HEADS: tl.constexpr, PAIRS: tl.constexpr, INTERLEAVED: tl.constexpr,
    HEAD_BLOCK: tl.constexpr, TOKEN_BLOCK: tl.constexpr, PAIR_BLOCK: tl.constexpr,
):  # fmt: skip
    """A block of heads by tokens by channels, on a grid of three axes, as in flash-attn."""
    row = tl.program_id(2)
    if cu_seqlens is None:
        x += row * x_row
        out += row * out_row
    else:
        begin = tl.load(cu_seqlens + row)
        length = tl.load(cu_seqlens + row + 1) - begin
        x += begin * x_token
        out += begin * out_token
    if tl.program_id(1) * TOKEN_BLOCK >= length:
        return
    head = tl.program_id(0) * HEAD_BLOCK + tl.arange(0, HEAD_BLOCK)
    token = tl.program_id(1) * TOKEN_BLOCK + tl.arange(0, TOKEN_BLOCK)
    position, pair = token + tl.load(offsets + row), tl.arange(0, PAIR_BLOCK)
    entry = position[:, None] * PAIRS + pair[None, :]
    cached = (position[:, None] < cache_rows) & (pair[None, :] < PAIRS)
    c = tl.load(cos + entry, mask=cached, other=1.0).to(tl.float32)
    s = tl.load(sin + entry, mask=cached, other=0.0).to(tl.float32)
    x += head[:, None, None] * x_head + token[None, :, None] * x_token
    out += head[:, None, None] * out_head + token[None, :, None] * out_token
    live = (head[:, None, None] < HEADS) & (token[None, :, None] < length)
    if INTERLEAVED:
        channel = tl.arange(0, 2 * PAIR_BLOCK)[None, None, :]
        live &= channel < 2 * PAIRS
        both = tl.load(x + channel, mask=live, other=0.0).to(tl.float32)
        u, v = tl.split(both.reshape(HEAD_BLOCK, TOKEN_BLOCK, PAIR_BLOCK, 2))
        turned = tl.join(u * c - v * s, u * s + v * c)
        tl.store(out + channel, turned.reshape(HEAD_BLOCK, TOKEN_BLOCK, 2 * PAIR_BLOCK), mask=live)
    else:
        channel = pair[None, None, :]
        live &= channel < PAIRS
        u = tl.load(x + channel, mask=live, other=0.0).to(tl.float32)
        v = tl.load(x + channel + PAIRS, mask=live, other=0.0).to(tl.float32)
        tl.store(out + channel, u * c - v * s, mask=live)
        tl.store(out + channel + PAIRS, u * s + v * c, mask=live)


def _launch_blocked(x, cos, sin, offsets, cu_seqlens, interleaved):
    out, (length, heads, width), pairs = torch.empty_like(x), x.shape[-3:], cos.shape[1]
    if 2 * pairs < width:
        out[..., 2 * pairs :].copy_(x[..., 2 * pairs :])
    strides = [step for tensor in (out, x) for step in (0, *tensor.stride())[-4:-1]]
    with torch.cuda.device(x.device.index):
        _blocked[triton.cdiv(heads, 2), triton.cdiv(length, 8), offsets.shape[0]](
            out, x, cos, sin, offsets, cu_seqlens, length, cos.shape[0], *strides,
            heads, pairs, interleaved, 2, 8, triton.next_power_of_2(pairs),
        )  # fmt: skip
    return out


def blocked(pairing="half", **options):
    def rotate(x, cos, sin, offsets):
        return _launch_blocked(x, cos, sin, offsets, None, pairing != "half")

    return declare(rotate, pairing=pairing, partial=True, **options)


def blocked_and_packed():
    def rotate(x, cos, sin, offsets, cu_seqlens):
        return _launch_blocked(x, cos, sin, offsets, cu_seqlens, False)

    return declare(rotate, layout="thd")


@triton.heuristics({"EVEN": lambda arguments: arguments["heads"] % 2 == 0})
@triton.jit
def _grouped(
    x, row_stride, cos, sin, table_stride, tokens, heads,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, EVEN: tl.constexpr,
):  # fmt: skip
    """In place on rows of all heads, with a loop over a group of them, as in Unsloth."""
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    mask = column < WIDTH // 2
    c = tl.load(cos + row % tokens * table_stride + column, mask=mask, other=0)
    s = tl.load(sin + row % tokens * table_stride + column, mask=mask, other=0)
    first = tl.program_id(1) * 2
    for head in range(first, first + 2 if EVEN else min(first + 2, heads)):
        at = row * row_stride + head * WIDTH + column
        u = tl.load(x + at, mask=mask, other=0).to(s.dtype)
        v = tl.load(x + at + WIDTH // 2, mask=mask, other=0).to(s.dtype)
        tl.store(x + at, u * c - v * s, mask=mask)
        tl.store(x + at + WIDTH // 2, v * c + u * s, mask=mask)


def grouped():
    def rotate(x, cos, sin):
        assert x.is_cuda
        (rows, tokens, heads, width), cos, sin = x.shape, cos.squeeze(0), sin.squeeze(0)
        flat, (groups, rest) = x.reshape(rows * tokens, heads * width), divmod(heads, 2)
        _grouped[rows * tokens, groups + (rest != 0)](
            flat, flat.stride(0), cos, sin, cos.stride(0), tokens, heads,
            width, triton.next_power_of_2(width) // 2, num_warps=4,
        )  # fmt: skip
        return flat.view(x.shape)

    return declare(rotate, table="tiled", shared_table=True, inplace=True)


@triton.jit
def _turn_heads(at, c, s, HEADS: tl.constexpr, WIDTH: tl.constexpr, PAIRS: tl.constexpr):
    head, pair = tl.arange(0, triton.next_power_of_2(HEADS))[:, None], tl.arange(0, c.shape[0])
    at, mask = at + head * WIDTH + pair, (head < HEADS) & (pair < PAIRS)
    u, v = tl.load(at, mask=mask), tl.load(at + PAIRS, mask=mask)
    tl.store(at, u * c - v * s, mask=mask)
    tl.store(at + PAIRS, v * c + u * s, mask=mask)


@triton.jit
def _serving(
    positions, q, k, cache, q_stride, k_stride,
    Q_HEADS: tl.constexpr, K_HEADS: tl.constexpr, WIDTH: tl.constexpr, PAIRS: tl.constexpr,
):  # fmt: skip
    """One program for each token's q and k, from a packed cache, as in vLLM."""
    token, pair = tl.program_id(0).to(tl.int64), tl.arange(0, triton.next_power_of_2(PAIRS))
    entry = cache + tl.load(positions + token) * 2 * PAIRS + pair
    c, s = tl.load(entry, mask=pair < PAIRS), tl.load(entry + PAIRS, mask=pair < PAIRS)
    _turn_heads(q + token * q_stride, c, s, Q_HEADS, WIDTH, PAIRS)
    _turn_heads(k + token * k_stride, c, s, K_HEADS, WIDTH, PAIRS)


def serving():
    @torch.inference_mode()
    def rotate(q, k, positions, cos_sin):
        _serving[(positions.numel(),)](
            positions.flatten(), q, k, cos_sin.to(q.dtype).contiguous(), q.stride(0), k.stride(0),
            q.shape[1], k.shape[1], q.shape[2], cos_sin.shape[1] // 2,
        )  # fmt: skip

    return declare(rotate, layout="thd", partial=True, inplace=True)


@triton.jit
def _by_rows(x, out, cos, sin, count, tokens, HEADS: tl.constexpr, PAIRS: tl.constexpr):
    """Four rows of a head-major matrix for each program, as in a tutorial."""
    row = (tl.program_id(0).to(tl.int64) * 4 + tl.arange(0, 4))[:, None]
    pair = tl.arange(0, triton.next_power_of_2(PAIRS))[None, :]
    mask = (row < count) & (pair < PAIRS)
    entry = (row // (HEADS * tokens) * tokens + row % tokens) * PAIRS + pair
    c, s = tl.load(cos + entry, mask=mask), tl.load(sin + entry, mask=mask)
    at = row * 2 * PAIRS + 2 * pair
    u, v = tl.load(x + at, mask=mask), tl.load(x + at + 1, mask=mask)
    tl.store(out + at, u * c - v * s, mask=mask)
    tl.store(out + at + 1, v * c + u * s, mask=mask)


def by_rows():
    def rotate(x, cos, sin):
        (_, heads, tokens, width), out = x.shape, torch.empty_like(x)
        count = x.numel() // width
        _by_rows[((count + 3) // 4,)](x, out, cos, sin, count, tokens, heads, width // 2)
        return out

    return declare(rotate, layout="bhsd", pairing="interleaved")


@triton.jit
def _persistent(x, out, cos, sin, count, HEADS: tl.constexpr, PAIRS: tl.constexpr):
    """A bounded number of programs, which stride over the tokens."""
    pair = tl.arange(0, triton.next_power_of_2(PAIRS))
    for token in tl.range(tl.program_id(0), count, tl.num_programs(0), num_stages=2):
        c = tl.load(cos + token * PAIRS + pair, mask=pair < PAIRS)
        s = tl.load(sin + token * PAIRS + pair, mask=pair < PAIRS)
        for head in range(HEADS):
            at = (token * HEADS + head) * 2 * PAIRS + pair
            u, v = tl.load(x + at, mask=pair < PAIRS), tl.load(x + at + PAIRS, mask=pair < PAIRS)
            tl.store(out + at, u * c - v * s, mask=pair < PAIRS)
            tl.store(out + at + PAIRS, v * c + u * s, mask=pair < PAIRS)


def persistent():
    def rotate(x, cos, sin):
        (count, heads, width), out = x.shape, torch.empty_like(x)
        processors = torch.cuda.get_device_properties(x.device).multi_processor_count
        _persistent[(min(count, processors),)](x, out, cos, sin, count, heads, width // 2)
        return out

    return declare(rotate, layout="thd")
