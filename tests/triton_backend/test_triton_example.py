"""The Triton example passes, compiles for a real GPU, and fails with each fault planted in it."""

import runpy
from pathlib import Path

import pytest
import torch

import ropespec

triton = pytest.importorskip("triton")

EXAMPLE = Path(__file__).parents[2] / "examples" / "triton_rope.py"
SOURCE = EXAMPLE.read_text()
ROW = "tl.program_id(0).to(tl.int64)"
LOAD_COS = "cos = tl.load(cos_ptr + row * PAIRS + pair, mask=pair < PAIRS)"
FIRST_STORE = "tl.store(out_ptr + first, a * cos - b * sin, mask=mask)"
CONTIGUOUS = ("backward=True)", "backward=True, contiguous=True)")

interpreted = pytest.mark.usefixtures("no_gpu")


def edited(folder, *edits):
    source = SOURCE
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    path = folder / "edited.py"
    path.write_text(source)
    return runpy.run_path(str(path))["rope_half"]


def failure(kernel, select, **options):
    report = ropespec.check(kernel, select=select, **options)
    assert report.verdict == "fail", report
    assert report.ran_on == "triton-interpreter"
    return report.failures[0].violation


def place_of(text):
    return f"edited.py, line {SOURCE[: SOURCE.index(text)].count(chr(10)) + 1}"


@interpreted
@pytest.mark.parametrize("name", ["rope_half", "rope_interleaved"])
@pytest.mark.parametrize("select", ["d80-r32", "d64-r16/gradient*/bfloat16", "d128/spread"])
def test_passes(name, select):
    report = ropespec.check(
        runpy.run_path(str(EXAMPLE))[name], select=select, thorough="spread" in select
    )
    assert set(report.counts) == {"pass"}, report
    assert report.ran_on == "triton-interpreter"


@interpreted
@pytest.mark.slow
@pytest.mark.parametrize("name", ["rope_half", "rope_interleaved"])
def test_passes_every_case(name):
    report = ropespec.check(runpy.run_path(str(EXAMPLE))[name])
    assert set(report.counts) == {"pass"}, report


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["rope_half", "rope_interleaved"])
def test_passes_on_a_gpu(gpu, name):
    report = ropespec.check(runpy.run_path(str(EXAMPLE))[name])
    assert report, report
    assert report.ran_on == torch.cuda.get_device_name()


@interpreted
@pytest.mark.parametrize(
    ("dtype", "interleaved"), [("fp32", False), ("fp16", True), ("bf16", False)]
)
def test_compiles_for_sm_90_after_being_checked(dtype, interleaved, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    example = runpy.run_path(str(EXAMPLE))
    assert ropespec.check(example["rope_half"], select="d6/prefill/*/float16")
    kernel = example["rope_kernel"]
    constants = {"HEAD_DIM": 128, "PAIRS": 48, "INTERLEAVED": interleaved, "TRANSPOSE": False}
    constants |= {"BLOCK_HEADS": 8, "BLOCK_PAIRS": 64, "BLOCK_REST": 32}
    signature = {name: f"*{dtype}" if name.endswith("_ptr") else "i32" for name in kernel.arg_names}
    signature |= dict.fromkeys(constants, "constexpr")
    compiled = triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
    assert ".target sm_90" in compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")


@interpreted
class TestPlantedFaults:
    def test_missing_mask(self, tmp_path):
        kernel = edited(tmp_path, (FIRST_STORE, FIRST_STORE.replace(", mask=mask", "")))
        violation = failure(kernel, "d6/prefill")
        assert violation.clause == "memory.bounds"
        assert place_of(FIRST_STORE) in violation.message

    def test_read_past_the_table_whose_values_are_discarded(self, tmp_path):
        kernel = edited(tmp_path, (LOAD_COS, LOAD_COS.replace(", mask=pair < PAIRS", "")))
        assert ropespec.check(kernel, select="d64/prefill")
        violation = failure(kernel, "d96/prefill")
        assert violation.clause == "memory.bounds"
        assert f"of cos_ptr ({place_of(LOAD_COS)})" in violation.message

    def test_wrong_stride(self, tmp_path):
        kernel = edited(tmp_path, ("token * x_token_stride", "token * heads * HEAD_DIM"))
        assert ropespec.check(kernel, select="d64/prefill")
        assert failure(kernel, "d128/fused/*/float32").clause == "memory.bounds"

    def test_read_of_the_gap_in_a_view(self, tmp_path):
        load = "a = tl.load(x_ptr + first, mask=mask)"
        kernel = edited(tmp_path, (load, f"tl.load(x_ptr + first - min(token, 1), mask); {load}"))
        assert ropespec.check(kernel, select="d64/prefill")
        assert failure(kernel, "d128/sliced/*/float32").clause == "memory.bounds"

    def test_int32_offset_in_spread_data(self, tmp_path):
        kernel = edited(tmp_path, (ROW, "tl.program_id(0)"))
        violation = failure(kernel, "d128/spread", thorough=True)
        assert violation.clause == "memory.overflow"
        assert place_of("x_ptr += batch") in violation.message
        assert "2^31 elements" in violation.message

    def test_int32_offset_that_only_a_real_size_reaches(self, tmp_path):
        narrow = ("(row * heads + head) * HEAD_DIM", "(row * heads + head).to(tl.int32) * HEAD_DIM")
        kernel = edited(tmp_path, narrow, CONTIGUOUS)
        violation = failure(kernel, "d128/many-sequences")
        assert violation.clause == "memory.overflow"
        assert place_of("out_ptr += (row") in violation.message
        assert violation.message.endswith(f"max_tokens={2**31 // 128**2} would be safe")

    @pytest.mark.slow
    def test_the_safe_size_passes_and_one_token_more_does_not(self, tmp_path):
        narrow = ("(row * heads + head) * HEAD_DIM", "(row * heads + head).to(tl.int32) * HEAD_DIM")
        kernel, safe = edited(tmp_path, narrow), 2**31 // 128**2
        assert ropespec.check(kernel, select="d128/*-sequence*", max_tokens=safe)
        assert failure(kernel, "d128/*-sequence*", max_tokens=safe + 1).clause == "memory.overflow"

    def test_int32_offset_in_the_backward_pass_alone(self, tmp_path):
        narrow = ("sin = -sin", "sin, row, head = -sin, row.to(tl.int32), head.to(tl.int32)")
        assert failure(edited(tmp_path, narrow), "d128/many-sequences").clause == "memory.overflow"

    def test_int32_offset_within_a_sequence(self, tmp_path):
        kernel = edited(tmp_path, ("token * x_token_stride", "token.to(tl.int32) * x_token_stride"))
        assert ropespec.check(kernel, select="d128/spread", thorough=True)
        violation = failure(kernel, "d128/one-sequence")
        assert violation.message.startswith("from one sequence of 131,073 tokens")

    def test_two_programs_writing_the_same_right_value(self, tmp_path):
        twice = ("[batch * tokens,", "[2 * batch * tokens,"), (ROW, f"{ROW} // 2")
        assert ropespec.check(edited(tmp_path, *twice), select="d64/prefill")

    def test_two_programs_rotating_the_same_element_in_place(self, tmp_path):
        twice = ("[batch * tokens,", "[2 * batch * tokens,"), (ROW, f"{ROW} // 2")
        in_place = (
            "out = torch.empty(x.shape, dtype=x.dtype, device=x.device)",
            "out = x = x.clone()",
        )
        violation = failure(edited(tmp_path, *twice, in_place), "d64/prefill")
        assert violation.clause == "memory.race"
        assert "reads it" in violation.message

    def test_tokens_on_the_second_axis_of_the_grid(self, tmp_path):
        launch = "rope_kernel[batch * tokens, triton.cdiv(heads, block_heads)]"
        kernel = edited(
            tmp_path,
            (launch, "rope_kernel[triton.cdiv(heads, block_heads), batch * tokens]"),
            ("row = tl.program_id(0)", "row = tl.program_id(1)"),
            ("head = tl.program_id(1)", "head = tl.program_id(0)"),
        )
        assert ropespec.check(kernel, select="d64/prefill")
        violation = failure(kernel, "many-tokens")
        assert violation.clause == "memory.grid"
        assert place_of(launch) in violation.message

    def test_every_program_of_a_large_case_is_run(self, tmp_path):
        kernel = edited(tmp_path, ("if TRANSPOSE:", "if TRANSPOSE or row == 40_001:"))
        assert failure(kernel, "many-tokens").element.index[1] == 40_001
