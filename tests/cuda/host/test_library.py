"""`load_library`: launchers run for real, against the stand-in runtime."""

import ctypes
import re
from pathlib import Path

import pytest
import torch
from recipes import turn

import ropespec
from ropespec.conformance.backends.cuda import nvcc

pytestmark = pytest.mark.usefixtures("emulation")

FAULTS = ("none", "one_pass", "tokens_in_y", "unguarded_empty", "long_copy", "only_on_an_h100")
FAULTS += ("int_count", "unsigned_count", "stray_copy", "float_slot")
INVALID_VALUE, INVALID_CONFIGURATION = 1, 9


class Call(ctypes.Structure):
    _fields_ = tuple((f"word{number}", ctypes.c_int64) for number in range(7))


class Hollow(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        return NotImplemented


@pytest.fixture
def library():
    return ropespec.cuda.load_library("launchers.cu", ["-O3", "-arch", "sm_80", "-lcudart"])


def pointer(tensor):
    return ctypes.c_void_p(tensor.data_ptr())


def checked(launcher, fault, select, **claims):
    @ropespec.kernel(layout="thd", dtypes=("float32",), **claims)
    def mine(x, cos, sin):
        tensors = x.contiguous(), cos.contiguous(), sin.contiguous(), x.new_empty(x.shape)
        call = Call(*(each.data_ptr() for each in tensors), *x.shape[:2], cos.shape[1])
        if code := launcher(call, FAULTS.index(fault)):
            raise RuntimeError(f"CUDA error {code}")
        return tensors[-1]

    return ropespec.check(mine, select=select)


def failure(report):
    assert report.verdict == "fail", report
    return next(finding for finding in report.findings if finding.failed)


def test_a_grid_stride_loop_passes_and_its_absence_fails_on_the_small_card(library):
    right = checked(library.rope, "none", "d128/edges")
    assert (right.verdict, right.ran_on) == ("pass", "cuda-emulated"), right
    found = failure(checked(library.rope, "one_pass", "d128/edges"))
    assert found.message.startswith("on a card with 4 SMs: ")


@pytest.mark.slow
class TestInACheck:
    @pytest.mark.parametrize(("fault", "bits"), [("int_count", 31), ("unsigned_count", 32)])
    def test_a_count_that_wraps_in_the_launcher_fails(self, library, fault, bits):
        found = failure(checked(library.rope, fault, "d128/one-sequence"))
        heads = int(re.search(r"with (\d+) heads of 128", found.message)[1])
        safe = 2**bits // (heads * 128) - 1
        assert f"launcher's counts in 64 bits; max_tokens={safe} would be safe" in found.message
        assert checked(library.rope, fault, "d128/one-sequence", max_tokens=safe)

    def test_a_correct_launcher_passes_every_case(self, library):
        report = checked(library.rope, "none", None)
        assert report.verdict == "pass", report
        assert {finding.status for finding in report.findings} == {"pass"}

    def test_an_h100_is_tried_too(self, library):
        found = failure(checked(library.rope, "only_on_an_h100", "d128/edges"))
        assert "4 SMs" not in found.message

    def test_a_launcher_that_keeps_its_answer_keeps_the_small_card(self, library):
        failure(checked(library.rope_remembering, "none", "d128/edges"))

    def test_a_grid_past_its_limit_at_a_real_size_fails(self, library):
        report = checked(library.rope, "tokens_in_y", None)
        failed = [finding for finding in report.findings if finding.failed]
        assert {finding.violation.clause for finding in failed} == {"memory.grid"}
        assert any("max_tokens=65535 would be safe" in finding.message for finding in failed)

    def test_an_error_from_cuda_is_not_put_down_to_a_missing_gpu(self, library):
        found = failure(checked(library.rope, "unguarded_empty", "empty"))
        assert found.status == "crash" and "an empty grid" in found.message

    def test_a_copy_past_the_end_fails(self, library):
        found = failure(checked(library.rope, "long_copy", "d128/edges"))
        assert found.violation.clause == "memory.bounds"
        assert "cudaMemcpy runs 4 bytes past the end" in found.message

    def test_a_copy_to_a_stray_address_fails_and_is_not_made(self, library):
        found = failure(checked(library.rope, "stray_copy", "d128/edges"))
        assert "outside the device's memory" in found.message


@pytest.mark.parametrize("fault", ["none", "unsigned_count", "float_slot"])
def test_a_launcher_that_only_copies_is_called_with_a_vast_cache(library, fault):
    @ropespec.kernel(layout="thd", dtypes="float32", key="cached", padding=False, contiguous=True)
    def mine(x, cos, sin, k_cache, slots):
        rows, new = turn(x, cos[:, None], sin[:, None]).contiguous(), torch.zeros_like(k_cache)
        caches = pointer(new), pointer(k_cache), ctypes.c_int64(new.numel())
        tokens = pointer(rows), pointer(slots), len(rows), rows[0].numel()
        library.copy_and_write(*caches, *tokens, FAULTS.index(fault))
        return new

    report = ropespec.check(mine, select="many-slots")
    assert report.verdict == ("pass" if fault == "none" else "fail"), report


def test_a_tensor_without_memory_is_no_buffer(library):
    hollow = torch.Tensor._make_wrapper_subclass(Hollow, (4,), (1,), storage_offset=3)
    hollow.data_ptr()
    assert checked(library.rope, "none", "d128/edges")


@pytest.mark.slow
class TestOutsideACheck:
    def test_blocks_symbols_streams_and_events(self, library):
        numbers = (ctypes.c_int * 3)(1, 2, 3)
        assert library.add_on_the_device(numbers, 3, 3) == 36
        assert list(numbers) == [11, 12, 13]
        with pytest.raises(ropespec.cuda.LaunchError, match="12 of a block from cudaMalloc"):
            library.add_on_the_device((ctypes.c_int * 4)(), 4, 3)

    def test_a_tensor_is_known_for_as_long_as_its_memory_lives(self, library):
        numbers, out = torch.arange(8, dtype=torch.int32), torch.zeros(4, dtype=torch.int32)
        slice_ = pointer(numbers[4:])
        assert library.add_to(slice_, pointer(out), 4) == 0
        assert out.tolist() == [4, 5, 6, 7]
        with pytest.raises(ropespec.cuda.LaunchError, match=r"launchers\.cu, line \d+: thread 4"):
            library.add_to(slice_, pointer(out), 5)
        del numbers
        with pytest.raises(ropespec.Unsupported, match="bounds are not known"):
            library.add_to(slice_, pointer(out), 4)

    @pytest.mark.parametrize("lands_in_the_first", [False, True])
    def test_a_pointer_may_be_set_back_from_its_tensor(self, library, lands_in_the_first):
        first, second, out = (torch.full([n], n, dtype=torch.int32) for n in (2, 3, 6))
        back = (second.data_ptr() - first.data_ptr()) // 4 - 1 if lands_in_the_first else 2
        pointers = [pointer(each) for each in (first, second, out)]
        library.join(*pointers, 2, 5, ctypes.c_long(back))
        assert out.tolist() == [2, 2, 3, 3, 3, 6]
        with pytest.raises(ropespec.cuda.LaunchError, match=r"thread 5 .* reads out of bounds"):
            library.join(*pointers, 2, 6, ctypes.c_long(back))

    @pytest.mark.filterwarnings("ignore:Dynamo does not know")
    def test_a_call_is_hidden_from_torch_compile(self, library):
        @torch.compile(backend="eager")
        def doubled(numbers):
            twice, out = 2 * numbers, torch.empty_like(numbers)
            library.add_to(pointer(twice), pointer(out), 3)
            return out, twice

        assert doubled(torch.arange(3, dtype=torch.int32))[0].tolist() == [0, 2, 4]

    def test_many_blocks_of_one_thread_each_know_their_number(self, library):
        out = torch.zeros(10_000, dtype=torch.int32)
        library.number_blocks(pointer(out), len(out))
        assert out.tolist() == list(range(10_000))

    def test_errors_are_cudas(self, library):
        codes, out = (ctypes.c_int * 3)(), torch.zeros(256, dtype=torch.int32)
        library.errors_of_an_empty_grid(codes)
        assert list(codes) == [INVALID_CONFIGURATION, INVALID_CONFIGURATION, 0]
        assert library.use_shared(pointer(out), 2**16, 0) == INVALID_CONFIGURATION
        assert library.use_shared(pointer(out), 2**18, 2**18) == INVALID_VALUE
        assert library.use_shared(pointer(out), 2**16, 2**16) == 0 and out[0] == 7
        assert library.add_to(pointer(out), pointer(out), 129) == INVALID_CONFIGURATION
        library.errors_of_an_empty_grid(codes)  # clears the last error

    def test_ctypes_swallows_no_exception(self, library):
        with pytest.raises(ropespec.cuda.LaunchError, match="traps"):
            library.trap_unchecked()
        with pytest.raises(ropespec.Unsupported, match="device attribute numbered 13"):
            library.clock_rate()
        with pytest.raises(ropespec.Unsupported, match="cudaGraphLaunch cannot be emulated"):
            library.replay()


@pytest.mark.slow
@pytest.mark.usefixtures("cache")
class TestBuilding:
    def test_a_build_is_reused_until_a_header_changes(self, tmp_path, monkeypatch, capfd):
        source, header = tmp_path / "a b.cu", tmp_path / "value.h"
        source.write_text('#include "value.h"\nextern "C" int value() { return VALUE; }\n')
        header.write_text("#define VALUE 1\n")
        assert ropespec.cuda.load_library(source).value() == 1
        assert "compiling a b.cu" in capfd.readouterr().err
        with monkeypatch.context() as patch:
            patch.delattr(nvcc, "_run")
            assert ropespec.cuda.load_library([source]).value() == 1
        header.write_text("#define VALUE 2\n")
        assert ropespec.cuda.load_library(source).value() == 2

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("int f() { return missing; }", r'bad\.cu\(1\): error: identifier "missing"'),
            ('extern "C" void absent(); void f() { absent(); }', "uses absent, which"),
        ],
    )
    def test_a_failure_says_why(self, tmp_path, text, message):
        (tmp_path / "bad.cu").write_text(text)
        with pytest.raises(ValueError, match=message):
            ropespec.cuda.load_library(tmp_path / "bad.cu")

    def test_bad_sources_are_refused(self):
        with pytest.raises(ValueError, match="one or more files"):
            ropespec.cuda.load_library([])
        with pytest.raises(ValueError, match=f"no such file: {Path(__file__).parent}"):
            ropespec.cuda.load_library("absent.cu")
