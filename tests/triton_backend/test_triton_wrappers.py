"""Wrappers that were written for a GPU run unmodified, and Triton is left as it was found."""

import contextlib
import runpy

import pytest
import torch

pytest.importorskip("triton")

import shell
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

import ropespec
from ropespec.conformance.backends.triton import support
from ropespec.conformance.backends.triton.values import SerialSteps

BLOCKS = [triton.Config({"BLOCK": size}) for size in (64, 256)]
declared = ropespec.kernel(
    layout="thd", pairing="interleaved", contiguous=True, inplace=True, device="cpu"
)


@triton.jit
def turn(x_ptr, cos_ptr, sin_ptr, heads, pairs, count, BLOCK: tl.constexpr, WIDE: tl.constexpr):
    program = tl.program_id(0)
    index = (program.to(tl.int64) if WIDE else program) * BLOCK + tl.arange(0, BLOCK)
    live, entry = index < count, index // (heads * pairs) * pairs + index % pairs
    cos, sin = tl.load(cos_ptr + entry, live), tl.load(sin_ptr + entry, live)
    a, b = tl.load(x_ptr + 2 * index, live), tl.load(x_ptr + 2 * index + 1, live)
    tl.store(x_ptr + 2 * index, a * cos - b * sin, live)
    tl.store(x_ptr + 2 * index + 1, b * cos + a * sin, live)


def launch(kernel, x, cos, sin, **options):
    count = x.numel() // 2

    def grid(meta):
        return (triton.cdiv(count, meta["BLOCK"]),)

    kernel[grid](x, cos, sin, x.shape[1], cos.shape[1], count, **options)


def check(function, select="d64/prefill", **options):
    return ropespec.check(declared(function), select=select, **options)


@pytest.mark.parametrize("machine", ["no_gpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_wrapper_that_asks_for_cuda(machine, request):
    request.getfixturevalue(machine)

    def wrapper(x, cos, sin):
        assert x.is_cuda
        assert torch.cuda.get_device_properties(x.device).multi_processor_count > 1
        out = torch.empty(x.shape, dtype=x.dtype, device="cuda").copy_(x)
        with torch.cuda.device(x.device.index):
            launch(turn, out, cos.cuda(), sin.to("cuda:0"), BLOCK=64, WIDE=True, num_warps=2)
        torch.cuda.synchronize()
        return out

    before = JITFunction.run, torch.cuda.device
    report = check(wrapper)
    assert report, report
    assert report.ran_on == "triton-interpreter"
    assert (JITFunction.run, torch.cuda.device) == before
    assert not torch.zeros(1).is_cuda


def test_a_wrapper_that_checks_the_device_and_asks_triton_for_its_driver(no_gpu):
    def wrapper(x, cos, sin):
        driver = triton.runtime.driver.active
        if x.device.type != "cuda" or x.device != driver.get_active_torch_device():
            raise ValueError("unsupported input")
        target, stream = driver.get_current_target(), driver.get_current_stream(x.device.index)
        assert (target.backend, target.arch, stream) == ("cuda", 90, 0)
        assert driver.utils.get_device_properties(0)["multiprocessor_count"] == 132
        launch(turn, x, cos, sin, BLOCK=2 * target.warp_size, WIDE=True)

    report = check(wrapper)
    assert report, report
    assert report.ran_on == "triton-interpreter"
    with pytest.raises(RuntimeError, match="0 active drivers"):
        triton.runtime.driver.active.get_current_target()


def test_an_offset_that_wraps_is_found_behind_a_check_of_the_device():
    def wrapper(x, cos, sin):
        assert x.device.type == "cuda"
        launch(turn, x, cos, sin, BLOCK=256, WIDE=False)

    (failure,) = check(wrapper, "d128/many-sequences").failures
    assert failure.violation.clause == "memory.overflow"


@pytest.fixture
def old_triton(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.3.1")
    monkeypatch.setattr(support, "obstacle", support.obstacle.__wrapped__)


def eager(x, cos, sin):
    a, b, cos, sin = x[..., ::2], x[..., 1::2], cos[:, None], sin[:, None]
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)


def test_an_unsupported_triton_is_named_once_and_no_fallback_passes(old_triton):
    def wrapper(x, cos, sin):
        if x.shape[-1] == 64:
            with contextlib.suppress(Exception):
                return launch(turn, x, cos, sin, BLOCK=64, WIDE=True)
        return eager(x, cos, sin)

    report = check(wrapper, "prefill/*/float32")
    assert report.verdict == "undecided"
    assert set(report.counts) == {"pass", "unsupported"}
    assert str(report).count("triton 3.3.1") == 1


def test_autotuning_in_place_needs_restore_value():
    def tuned(**options):
        inner = triton.heuristics({"WIDE": lambda _: True})(turn)
        kernel = triton.autotune(BLOCKS, ["count"], **options)(inner)
        return lambda x, cos, sin: launch(kernel, x, cos, sin)

    assert check(tuned(restore_value=["x_ptr"]))
    assert check(tuned()).verdict == "fail"


def test_every_config_of_an_autotuner_is_tried():
    configs = [triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 96})]
    kernel = triton.autotune(configs, ["count"], restore_value=["x_ptr"])(turn)
    report = check(lambda x, cos, sin: launch(kernel, x, cos, sin, WIDE=True), "prefill/*/float16")
    assert set(report.counts) == {"pass", "crash"}


@pytest.mark.parametrize("wide", [True, False])
def test_a_torch_operator_is_interpreted_and_rehearsed(wide):
    @torch.library.triton_op(f"ropespec_test::turn_{wide}", mutates_args={})
    def operator(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        out = x.clone()
        launch(torch.library.wrap_triton(turn), out, cos, sin, BLOCK=256, WIDE=wide)
        return out

    report = check(lambda x, cos, sin: operator(x, cos, sin), "d128/many-sequences", thorough=True)
    clauses = [finding.violation.clause for finding in report.failures]
    assert clauses == ([] if wide else ["memory.overflow"]), report
    assert report.ran_on == "triton-interpreter"


@pytest.mark.parametrize("wide", [True, False])
def test_wrap_triton_outside_an_operator_is_rehearsed(wide):
    def wrapper(x, cos, sin):
        launch(torch.library.wrap_triton(turn), x, cos, sin, BLOCK=256, WIDE=wide)

    clauses = [f.violation.clause for f in check(wrapper, "d128/many-sequences").failures]
    assert clauses == ([] if wide else ["memory.overflow"])


def test_a_launch_through_torch_is_placed_in_the_user_s_file():
    def wrapper(x, cos, sin):
        torch.library.wrap_triton(turn)[1, 2**16](x, cos, sin, 1, 1, 1, BLOCK=64, WIDE=True)

    (failure,) = check(wrapper, "d64/prefill/*/float32").failures
    assert "(test_triton_wrappers.py, line" in failure.violation.message


def test_torch_compile_is_declined_not_failed():
    def wrapper(x, cos, sin):
        launch(turn, x, cos, sin, BLOCK=64, WIDE=True)

    assert set(check(wrapper, "d128/compiled", thorough=True).counts) == {"unsupported"}


def test_an_eager_kernel_is_not_said_to_be_interpreted():
    report = check(eager)
    assert report
    assert report.ran_on == "cpu"


LATE_IMPORT = """
import sys, ropespec

@ropespec.kernel(layout="bshd")
def late(x, cos, sin):
    import triton_rope
    return triton_rope.launch(x, cos, sin, False)

@ropespec.kernel(layout="bshd")
def eager(x, cos, sin):
    return x

ropespec.check(eager, select="d6/prefill")
assert "triton" not in sys.modules
report = ropespec.check(late, select="d6/prefill")
assert set(report.counts) == {"pass"} and report.ran_on == "triton-interpreter", report
"""


@pytest.mark.slow
def test_triton_imported_in_the_first_call(no_gpu):
    done = shell.run("python", "-c", LATE_IMPORT, cwd=shell.ROOT / "examples")
    assert done.returncode == 0, done.stderr


AFTER_TRITONS_OWN = """
import torch, triton, triton.language as tl, ropespec

@triton.jit
def turn(x, cos, sin, heads):
    row, pair = tl.program_id(0), tl.arange(0, 4)[:, None]
    sides, entry = tl.arange(0, 2)[None, :], row // heads * 4 + pair
    pointers = x + row * 8 + 2 * pair + sides
    v = tl.load(pointers)
    other = tl.where(sides == 0, -1, 1) * v.flip(1)
    tl.store(pointers, v * tl.load(cos + entry) + other * tl.load(sin + entry))

@ropespec.kernel(layout="thd", pairing="interleaved", inplace=True)
def mine(x, cos, sin):
    turn[(x.shape[0] * x.shape[1],)](x, cos, sin, x.shape[1])

mine(torch.ones(1, 1, 8), torch.ones(1, 4), torch.ones(1, 4))
report = ropespec.check(mine, select="d8/prefill")
assert report.counts == {"pass": 3}, report
"""


def test_after_tritons_own_interpreter_has_run(no_gpu, tmp_path):
    (tmp_path / "both.py").write_text(AFTER_TRITONS_OWN)
    done = shell.run("python", "both.py", cwd=tmp_path, TRITON_INTERPRET="1")
    assert done.returncode == 0, done.stderr


LAZY = """
def kernel():
    import triton
    import triton.language as tl

    @triton.jit
    def leave_as_it_is(x_ptr):
        tl.load(x_ptr)

    return leave_as_it_is


def rope(x, cos, sin):
    if x.is_cuda:
        kernel()[(1,)](x)
        return x
    a, b, cos, sin = x[..., 0::2], x[..., 1::2], cos[:, None], sin[:, None]
    x[..., 0::2], x[..., 1::2] = a * cos - b * sin, b * cos + a * sin
"""


def test_a_kernel_that_is_defined_on_first_use_is_judged_and_not_its_fallback(tmp_path):
    (tmp_path / "lazy.py").write_text(LAZY)
    report = check(runpy.run_path(tmp_path / "lazy.py")["rope"], "d64/prefill/*/float32")
    assert (report.verdict, report.ran_on) == ("fail", "triton-interpreter")


@triton.jit
def search(ends_ptr, sequences):
    index = 0
    while index < sequences:
        tl.load(ends_ptr + index)
        index += 1


def test_the_calls_that_look_for_a_kernel_s_limits_are_not_run_to_their_end(monkeypatch):
    @ropespec.kernel(layout="thd", device="cpu", head_dims=(64,))
    def one_head(x, cos, sin, cu_seqlens):
        if x.shape[1] > 1:
            raise ropespec.Unsupported("one head")
        batches.append(len(cu_seqlens) - 1)
        search[(1,)](cu_seqlens, batches[-1])
        return x

    batches, steps = [], []
    monkeypatch.setattr(SerialSteps, "take", lambda self, count=1: steps.append(count))
    ropespec.check(one_head, select="d64/prefill/*/float32")
    assert len(steps) < max(batches)
