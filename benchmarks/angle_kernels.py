"""Kernels that compute their own angles, so that a card's maths library meets the budget.

    ropespec check benchmarks/angle_kernels.py

The examples are handed their tables. All of these are correct, but for `cuda_fast_undeclared`,
whose fault emulation does not show.
"""

# mypy: allow-untyped-defs, allow-untyped-decorators, allow-incomplete-defs
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import ropespec

Config = dict[str, Any]
Tables = tuple[torch.Tensor, torch.Tensor]
Builder = Callable[[torch.Tensor, Config], Tables]

TAU = tl.constexpr(math.tau)


@triton.jit(do_not_specialize=["pairs"])
def _table(positions, cos, sin, pairs, base, factor, context, low, high, RECIPE: tl.constexpr):
    token, pair = tl.program_id(0).to(tl.int64), tl.program_id(1) * 64 + tl.arange(0, 64)
    exponent = pair / pairs
    if RECIPE == "pow":
        plain = 1 / libdevice.pow(base, exponent)
    elif RECIPE == "exp":
        plain = tl.exp(-exponent * tl.log(base))
    else:
        plain = tl.exp2(-exponent * tl.log2(base))
    frequency = plain / factor
    if context > 0:  # Llama 3's, which divides more often than any other scaling
        turns = context / (TAU / plain)
        kept = (turns - low) / (high - low)
        blend = (1 - kept) * plain / factor + kept * plain
        frequency = tl.where(turns > high, plain, tl.where(turns <= low, frequency, blend))
    angle = tl.load(positions + token) * frequency
    tl.store(cos + token * pairs + pair, tl.cos(angle), pair < pairs)
    tl.store(sin + token * pairs + pair, tl.sin(angle), pair < pairs)


def _empty(positions: torch.Tensor, pairs: int) -> Tables:
    cos = positions.new_empty((*positions.shape, pairs), dtype=torch.float32)
    return cos, torch.empty_like(cos)


def in_triton(recipe: str) -> Builder:
    def table(positions: torch.Tensor, config: Config) -> Tables:
        pairs, keys = config["rotary_dim"] // 2, config["rope_scaling"] or {}
        band = ("original_max_position_embeddings", "low_freq_factor", "high_freq_factor")
        numbers = config["rope_theta"], keys.get("factor", 1), *(keys.get(key, 0) for key in band)
        tables, grid = _empty(positions, pairs), (positions.numel(), triton.cdiv(pairs, 64))
        _table[grid](positions, *tables, pairs, *map(float, numbers), recipe)
        return tables

    return table


def in_cuda(recipe: str, *options: str) -> Builder:
    name = f"table<{str(recipe == 'exp').lower()}>"

    def table(positions: torch.Tensor, config: Config) -> Tables:
        pairs, keys = config["rotary_dim"] // 2, config["rope_scaling"] or {}
        numbers = np.float32(config["rope_theta"]), np.float32(keys.get("factor", 1))
        tables = _empty(positions, pairs)
        module = ropespec.cuda.load("angle_kernels.cu", options=options, name_expressions=[name])
        arguments = (positions, *tables, np.int32(pairs), *numbers)
        module.get_function(name)((positions.numel(),), (32,), arguments)
        return tables

    return table


def _declared(name: str, table: Builder, precision: str, *scalings: str) -> Builder:
    table.__name__ = name
    return ropespec.kernel(precision=precision, scalings=("default", "linear", *scalings))(table)


FAST = "--use_fast_math"

triton_pow = _declared("triton_pow", in_triton("pow"), "fp32", "llama3")
triton_exp = _declared("triton_exp", in_triton("exp"), "fp32", "llama3")
triton_exp2 = _declared("triton_exp2", in_triton("exp2"), "fp32", "llama3")
cuda_pow = _declared("cuda_pow", in_cuda("pow"), "fp32")
cuda_exp = _declared("cuda_exp", in_cuda("exp"), "fp32")
cuda_fast_pow = _declared("cuda_fast_pow", in_cuda("pow", FAST), "fast-math")
cuda_fast_exp = _declared("cuda_fast_exp", in_cuda("exp", FAST), "fast-math")
cuda_fast_undeclared = _declared("cuda_fast_undeclared", in_cuda("pow", FAST), "fp32")
