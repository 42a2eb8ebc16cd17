"""Holds the interpreter against torch before it is trusted."""

import torch
import triton
import triton.language as tl

from ropespec.conformance.backends.triton.launch import launch

_COUNT = 64


def _arithmetic(a_ptr, b_ptr, wide_ptr, out_ptr, COUNT: tl.constexpr):  # type: ignore[no-untyped-def]
    lanes = tl.program_id(0) * COUNT + tl.arange(0, COUNT)
    a, b = tl.load(a_ptr + lanes), tl.load(b_ptr + lanes, mask=lanes >= 0, other=0)
    narrowed = tl.load(wide_ptr + lanes).to(a.dtype)
    tl.store(out_ptr + lanes, tl.where(a < b, a * b - narrowed, -a + b))


def wrong_dtype() -> torch.dtype | None:
    values = torch.arange(6 * _COUNT, dtype=torch.float32).mul(0.77).sin().view(3, -1)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        a, b, wide = values[0].to(dtype), values[1].to(dtype), values[2]
        out = torch.zeros_like(a)
        arguments = {"a_ptr": a, "b_ptr": b, "wide_ptr": wide, "out_ptr": out, "COUNT": _COUNT}
        violation = launch(triton.jit(_arithmetic), (2,), arguments)
        if violation or not torch.equal(out, torch.where(a < b, a * b - wide.to(dtype), b - a)):
            return dtype
    return None
