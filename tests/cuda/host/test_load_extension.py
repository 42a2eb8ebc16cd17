"""`load_extension`: torch's own headers and libraries, with tensors that seem to be on a GPU."""

import runpy

import pytest
import shell
import torch
from torch.utils import cpp_extension

import ropespec

builds = pytest.mark.usefixtures("emulation")


@pytest.fixture
def extension():
    flags = ["-O3", "-DGREETING='\"hello, world\"'"]
    sources = ["bindings.cpp", "add_one.cu"]
    return ropespec.cuda.load_extension("bindings", sources, flags, ["-O3"], verbose=True)


@builds
@pytest.mark.slow
class TestEmulated:
    def test_the_example_passes(self):
        rope = runpy.run_path(shell.ROOT / "examples/extension/rope.py")["rope"]
        report = ropespec.check(rope)
        assert (report.verdict, report.ran_on) == ("pass", "cuda-emulated"), report

    def test_pybind11_reaches_the_kernel(self, extension):
        assert extension.greeting == "hello, world"
        assert extension.incremented(torch.arange(3.0), 3).tolist() == [1, 2, 3]

    @pytest.mark.filterwarnings("ignore:Dynamo does not know")
    def test_a_launch_is_hidden_from_torch_compile(self, extension):
        compiled = torch.compile(lambda x: extension.incremented(2 * x, 3), backend="eager")
        assert compiled(torch.arange(3.0)).tolist() == [1, 3, 5]

    def test_an_operator_runs_its_cuda_kernel_though_it_has_one_for_the_cpu(self, extension):
        assert torch.ops.ropespec_bindings.incremented(torch.arange(3.0), 3).tolist() == [1, 2, 3]

    def test_tensors_that_only_cpp_holds_have_bounds(self, extension):
        assert [extension.through_a_workspace(torch.full([4], n)) for n in (1.0, 2.0)] == [8, 12]
        with pytest.raises(RuntimeError, match=r"add_one\.cu, line 3: thread 4 .* writes out of"):
            extension.through_a_workspace(torch.ones(5))

    def test_torch_checks_dtypes_and_launches(self, extension):
        with pytest.raises(RuntimeError, match="expected scalar type Float but found Double"):
            extension.incremented(torch.ones(3, dtype=torch.float64), 3)
        with pytest.raises(RuntimeError, match="CUDA error: invalid configuration argument"):
            extension.incremented(torch.ones(3), 0)

    def test_a_kernel_cannot_hide_from_a_check_that_its_launch_did_not_run(self, extension):
        @ropespec.kernel(layout="thd", dtypes=("float32",))
        def mine(x, cos, sin):
            with pytest.raises(RuntimeError):
                extension.incremented(torch.full([1], 12345.0), 1)
            return x

        report = ropespec.check(mine, select="d128/edges")
        assert report.verdict == "undecided" and "pmevent" in str(report)


def test_on_a_gpu_it_is_torchs_function(monkeypatch):
    def load(name, sources, build_directory=None, **keywords):
        return name, sources, build_directory, keywords["extra_cuda_cflags"]

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(cpp_extension, "load", load)
    given = ropespec.cuda.load_extension("a", "add_one.cu", None, ["-O3"], build_directory="b")
    assert given == ("a", [str(shell.ROOT / "tests/cuda/host/add_one.cu")], "b", ["-O3"])
    with pytest.raises(ValueError, match="has no argument extra_flags"):
        ropespec.cuda.load_extension("a", "add_one.cu", extra_flags=[])
