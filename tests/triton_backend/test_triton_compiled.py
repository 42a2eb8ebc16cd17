"""Faults that only the compiled kernel has, and launches that only it can run."""

import pytest
import torch

pytest.importorskip("triton")

import triton
import triton.language as tl

import ropespec

F32 = {"layout": "thd", "dtypes": ("float32",), "device": "cpu"}


@triton.jit
def regroup(X, C, S, token, head, heads, PAIRS: tl.constexpr, BARRIER: tl.constexpr):
    t, pair = tl.program_id(0).to(tl.int64), tl.arange(0, PAIRS)[None, :]
    h = tl.program_id(1).to(tl.int64) * 8 + tl.arange(0, 8)[:, None]
    c, s = tl.load(C + t * PAIRS + pair), tl.load(S + t * PAIRS + pair)
    row = X + t * token + h * head
    u, v = tl.load(row + 2 * pair, h < heads), tl.load(row + 2 * pair + 1, h < heads)
    if BARRIER:
        tl.debug_barrier()
    tl.store(row + pair, u * c - v * s, h < heads)
    tl.store(row + PAIRS + pair, v * c + u * s, h < heads)


@pytest.mark.parametrize("barrier", [False, True])
def test_warps_that_regroup_a_row_in_place_need_a_barrier(barrier):
    @ropespec.kernel(pairing="interleaved", output="deinterleaved", inplace=True, **F32)
    def rope(x, cos, sin):
        tokens, heads, width = x.shape
        grid = tokens, triton.cdiv(heads, 8)
        regroup[grid](x, cos, sin, *x.stride()[:2], heads, width // 2, barrier)

    report = ropespec.check(rope, select="d128/sliced")
    assert report.verdict == ("pass" if barrier else "fail")
    for failure in report.failures:
        assert failure.violation.clause == "memory.race"
        assert failure.message.startswith("compiled for an H100: test_triton_compiled.py, line ")


@triton.jit
def by_rows(X, Y, C, S, heads, PAIRS: tl.constexpr, STYLE: tl.constexpr):
    row, pair = tl.program_id(0).to(tl.int64), tl.arange(0, PAIRS)
    token = row // (heads.to(tl.int64) if STYLE == "converts a size" else heads)
    c, s = tl.load(C + token * PAIRS + pair), tl.load(S + token * PAIRS + pair)
    at = row * 2 * PAIRS + pair
    u, v = tl.load(X + at), tl.load(X + at + PAIRS)
    first = u * c - v * s
    if STYLE == "assembly":
        text: tl.constexpr = "fma.rn.f32 $0, $1, $2, $3;"
        first = tl.inline_asm_elementwise(text, "=r,r,r,r", [u, c, -v * s], tl.float32, True, 1)
    if STYLE == "through fp8":
        first = first.to(tl.float8e4nv).to(tl.float32)
    if STYLE == "atomics":
        tl.atomic_add(Y + at, first)
    else:
        tl.store(Y + at, first)
    tl.store(Y + at + PAIRS, v * c + u * s)


def check(style, select, inplace=False):
    @ropespec.kernel(head_dims=(128,), contiguous=True, inplace=inplace, **F32)
    def rope(x, cos, sin):
        y = x if inplace else torch.zeros_like(x)
        by_rows[(x.shape[0] * x.shape[1],)](x, y, cos, sin, x.shape[1], x.shape[2] // 2, style)
        return y

    return ropespec.check(rope, select=select)


def test_a_size_of_one_is_a_constant():
    assert check("converts a size", "prefill")
    (failure,) = check("converts a size", "single").failures
    assert failure.status == "crash" and "compiled for an H100" in failure.message


def test_warps_that_load_what_they_never_store_do_not_race():
    """Four warps hold 64 pairs twice over, and only one copy is stored."""
    report = check("plain", "prefill", inplace=True)
    assert report and not any("compiles" in gap for gap in report.not_tested)


@pytest.mark.parametrize("style", ["assembly", "atomics"])
def test_what_the_interpreter_lacks_is_run_from_ptx(style):
    report = check(style, "prefill")
    assert (report.verdict, report.ran_on) == ("pass", "triton-ptx")


def test_fp8_is_interpreted():
    report = check("through fp8", "prefill")
    assert (report.verdict, report.ran_on) == ("fail", "triton-interpreter")


def test_a_launch_from_ptx_is_tried_at_real_sizes_too():
    (finding,) = check("assembly", "many-sequences").findings
    assert (finding.status, finding.dry_run) == ("pass", True)


def test_a_compiled_pass_that_cannot_be_made_is_listed_as_not_tested(monkeypatch):
    monkeypatch.setattr(triton.runtime.jit.JITFunction, "create_binder", lambda self: 1 / 0)
    monkeypatch.setattr("ropespec.conformance.backends.triton.compiled._builds", {})
    report = check("plain", "prefill")
    assert report and any("what Triton compiles" in gap for gap in report.not_tested)


@triton.jit
def q_or_k(Q, K, C, S, q_heads, k_heads, PAIRS: tl.constexpr):
    t, h, pair = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, PAIRS)
    is_q = h < q_heads
    head = tl.where(is_q, t * q_heads + h, t * k_heads + h - q_heads)
    row = tl.where(is_q, Q, K) + head * 2 * PAIRS
    c, s = tl.load(C + t * PAIRS + pair), tl.load(S + t * PAIRS + pair)
    u, v = tl.load(row + pair), tl.load(row + PAIRS + pair)
    tl.store(row + pair, u * c - v * s)
    tl.store(row + PAIRS + pair, v * c + u * s)


def test_a_choice_between_two_pointers():
    """It compiles to a choice between the 32-bit addresses of two parameters."""

    @ropespec.kernel(inplace=True, contiguous=True, **F32)
    def rope(q, k, cos, sin):
        heads = q.shape[1], k.shape[1]
        q_or_k[len(q), sum(heads)](q, k, cos, sin, *heads, cos.shape[-1])

    report = ropespec.check(rope, select="d128/prefill")
    assert report and "compiled" not in " ".join(report.not_tested), report
