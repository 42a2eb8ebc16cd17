"""Wrong Triton kernels that are aimed at the prover, each at one of its steps."""

import torch
import triton
import triton.language as tl
from verify.triton_kernels import declare, launch_by_token

# The prover's own real calls are short, so a fault from this length on is left to the proof.
LONG = 1000


@triton.jit
def _turn(x, out, c, s, at, mask, PAIRS: tl.constexpr):
    u, v = tl.load(x + at, mask=mask), tl.load(x + at + PAIRS, mask=mask)
    tl.store(out + at, u * c - v * s, mask=mask)
    tl.store(out + at + PAIRS, v * c + u * s, mask=mask)


@triton.jit
def _trap(
    x, out, spare, cos, sin, tokens, short, scale,
    HEADS: tl.constexpr, PAIRS: tl.constexpr, TRAP: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    head, pair = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    mask, row = (head < HEADS) & (pair < PAIRS), token
    if TRAP == "hint-on-a-branch":
        if token > 2000:
            tl.store(spare + token, 0.0)
            row = token + tokens
        row = tl.multiple_of(row, 16)
        row -= tl.where(token > 2000, tokens, 0)
    if TRAP == "chosen-pointer":
        out = tl.where(short, out, spare)
    if TRAP == "returns-late" and token == 1234:
        return
    if TRAP == "wrap-in-mask":
        mask &= tl.program_id(0) * 1_000_000 >= 0
    if TRAP == "wrap-then-widen":
        row = ((tl.program_id(0) << 20).to(tl.int64)) >> 20
    if TRAP == "truncated-division":
        row += (5000 - token) // 4000 - (5000 - token + 4_000_000_000) // 4000 + 1_000_000
    if TRAP == "unsigned":
        mask &= (2000 - token).to(tl.uint64) <= 2000
    if TRAP == "low-bits":
        row &= 1023
    if TRAP == "through-floats":
        row = token.to(tl.float16).to(tl.int64)
    if TRAP == "masked-table":
        c = tl.load(cos + row * PAIRS + pair, mask=(pair < PAIRS) & (token < 2048), other=1.0)
    else:
        c = tl.load(cos + row * PAIRS + pair, mask=pair < PAIRS)
    s = tl.load(sin + row * PAIRS + pair, mask=pair < PAIRS) * scale
    at = (token * HEADS + head) * 2 * PAIRS + pair
    if TRAP == "carried-sign":
        for _ in range(token // 1000):
            s = -s
    if TRAP == "empty-loop":
        for _ in range(token // 1000, 1):
            _turn(x, out, c, s, at, mask, PAIRS)
    else:
        _turn(x, out, c, s, at, mask, PAIRS)
    if TRAP == "late-writer":
        tl.store(out, 0.0, mask=token == 1500)
    if TRAP == "writes-its-input":
        tl.store(x, 0.0, mask=token == 1500)
    if TRAP == "atomic":
        tl.atomic_add(out, 1.0, mask=token == 1500)
    if TRAP == "reads-its-output":
        tl.store(spare, tl.load(out, mask=token == 1500), mask=token == 1500)


def trap(name):
    def rotate(x, cos, sin):
        (tokens, heads, width), out, spare = x.shape, torch.empty_like(x), torch.empty_like(x)
        short, scale, programs = bool(tokens < LONG), 1.0, tokens
        if name == "float-scale" and not short:
            scale = 1.5
        if name == "rounded-grid" and not short:
            programs = tokens // 8 * 8
        if name == "aliased-output" and not short:
            out = x
        if name == "stale-copy" and not short:
            spare, out = out, out.clone()
        _trap[(programs,)](x, out, spare, cos, sin, tokens, short, scale, heads, width // 2, name)
        if name == "expanded-result" and not short:
            return out[:1].expand_as(out)
        return spare if name == "stale-copy" and not short else out

    return declare(rotate, layout="thd")


@triton.jit
def _scaled(x, out, count, step, BLOCK: tl.constexpr, LIMIT: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    # The launcher makes a constant of an argument that equals 1.
    sign = 1.0 if isinstance(step, tl.tensor) else -1.0
    tl.store(out + at, tl.load(x + at, mask=at < count) * sign, mask=(at < count) & (at < LIMIT))


def _copied(kernel, x, step, **constants):
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](
        x, out, x.numel(), step, **constants
    )
    return out


def specialised():
    def rotate(x, cos, sin):
        turned = launch_by_token(x, cos, sin)
        return _copied(_scaled, turned, x.shape[1] - LONG, BLOCK=64, LIMIT=2**60)

    return declare(rotate)


def one_bad_config():
    configs = [triton.Config({"BLOCK": 64, "LIMIT": limit}) for limit in (2**60, 2**61, 2**16)]
    tuned = triton.autotune(configs, key=[])(_scaled)
    return declare(lambda x, cos, sin: _copied(tuned, launch_by_token(x, cos, sin), 0))


def _in_torch(x, cos, sin):
    (u, v), cos, sin = x.chunk(2, -1), cos[:, :, None], sin[:, :, None]
    return torch.cat([u * cos - v * sin, v * cos + u * sin], -1)


class _Wrong(torch.autograd.Function):
    @staticmethod
    def forward(context, x, cos, sin):
        return launch_by_token(x, cos, sin, "sign")


def _wrongly_in_triton(x, cos, sin):
    return _Wrong.apply(x, cos, sin)


def triton_when_long():
    def rotate(x, cos, sin):
        return (_in_torch if x.shape[1] < LONG else _wrongly_in_triton)(x, cos, sin)

    return declare(rotate)


def asking(question, fault):
    def rotate(x, cos, sin):
        assert x.is_cuda
        return launch_by_token(x, cos, sin, fault if question(x) else "")

    return declare(rotate)


def wrong_fallback():
    def rotate(x, cos, sin):
        return launch_by_token(x, cos, sin) if x.is_cuda else _in_torch(x, cos, -sin)

    return declare(rotate)


@triton.jit
def _negated_on_cuda(x, out, count, step, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    sign = -1.0 if tl.target_info.is_cuda() else 1.0
    tl.store(out + at, tl.load(x + at, mask=at < count) * sign, mask=at < count)


def by_target():
    return declare(
        lambda x, cos, sin: _copied(_negated_on_cuda, launch_by_token(x, cos, sin), 0, BLOCK=64)
    )


def triton_on_a_gpu():
    def rotate(x, cos, sin):
        return (_wrongly_in_triton if x.device.type == "cuda" else _in_torch)(x, cos, sin)

    return declare(rotate)
