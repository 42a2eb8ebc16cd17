"""What is asked of CuPy, recorded by a stand-in. It shows nothing of what a GPU then does."""

import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

import ropespec
from ropespec.conformance.backends.cuda import module as modules


class DriverError(Exception):
    pass


class CompileError(Exception):
    pass


@pytest.fixture
def cupy(monkeypatch):
    stand_in = MagicMock(__spec__=ModuleSpec("cupy", None))
    stand_in.cuda.driver.CUDADriverError = DriverError
    stand_in.cuda.compiler.CompileException = CompileError
    monkeypatch.setitem(sys.modules, "cupy", stand_in)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=77))
    monkeypatch.setattr(modules, "_device_of", lambda _: torch.device("cuda", 1))
    return stand_in


@pytest.fixture
def path(tmp_path):
    (tmp_path / "value.h").write_text("one")
    (tmp_path / "kernel.cu").write_text('#include "value.h"')
    return tmp_path / "kernel.cu"


def test_a_launch_uses_torchs_device_stream_and_addresses(cupy, path):
    x = torch.zeros(8)[3:]
    module = ropespec.cuda.load(path, options=["-D", "X=1"], name_expressions=["k<float>"])
    launch = module.get_function("k<float>")
    launch.max_dynamic_shared_size_bytes = 60_000
    launch((2, 3), (32,), (x, np.int32(5), None), shared_mem=60_000)

    built = cupy.RawModule.call_args.kwargs
    assert (built["code"], built["name_expressions"]) == (path.read_text(), ("k<float>",))
    assert {f"-I{path.parent}", "-DX=1"} < set(built["options"])
    cupy.cuda.Device.assert_called_once_with(1)
    assert cupy.cuda.Stream.from_external.call_args.args[0].__cuda_stream__() == (0, 77)
    kernel = cupy.RawModule.return_value.get_function.return_value
    kernel.assert_called_once_with(
        (2, 3, 1), (32, 1, 1), (x.data_ptr(), 5, None), shared_mem=60_000
    )
    assert [type(value) for value in kernel.call_args.args[2][:2]] == [np.uint64, np.int32]
    assert kernel.max_dynamic_shared_size_bytes == 60_000


def test_cupy_13_is_given_the_stream_in_its_own_way(cupy, path):
    del cupy.cuda.Stream.from_external
    ropespec.cuda.load(path).get_function("k")((1,), (1,), ())
    cupy.cuda.ExternalStream.assert_called_once_with(77)


@pytest.mark.parametrize(
    ("options", "standard"), [([], "--std=c++17"), (["-std", "c++20"], "-std=c++20")]
)
def test_the_standard_is_never_left_to_cupy(cupy, path, options, standard):
    ropespec.cuda.load(path, options=options).get_function("k")((1,), (1,), ())
    given = cupy.RawModule.call_args.kwargs["options"]
    assert [option for option in given if "std=" in option] == [standard]


def test_an_edited_header_changes_what_cupy_caches_by(cupy, path):
    for text in ("one", "one", "two"):
        path.with_name("value.h").write_text(text)
        ropespec.cuda.load(path).get_function("k")((1,), (1,), ())
    first, second = (call.kwargs["options"] for call in cupy.RawModule.call_args_list)
    assert first != second


def test_a_mangled_name_is_asked_for(cupy, path):
    cupy.RawModule.return_value.get_function.side_effect = [DriverError, MagicMock()]
    ropespec.cuda.load(path).get_function("k")((1,), (1,), ())
    names = [call.kwargs["name_expressions"] for call in cupy.RawModule.call_args_list]
    assert names == [None, ("k",)]


def test_a_grid_past_the_limit_never_reaches_the_driver(cupy, path):
    with pytest.raises(ropespec.cuda.LaunchError, match=r"grid\.y is 65,536"):
        ropespec.cuda.load(path).get_function("k")((1, 65_536), (1,), ())
    cupy.RawModule.assert_not_called()


def test_a_compile_error_is_one_line(cupy, path):
    cupy.RawModule.return_value.compile.side_effect = CompileError("note\nk.cu(3): error: no\n^")
    with pytest.raises(ValueError, match=r"^kernel\.cu does not compile: k\.cu\(3\): error: no$"):
        ropespec.cuda.load(path).get_function("k")((1,), (1,), ())


def test_a_missing_cupy_is_named(cupy, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ValueError, match="needs CuPy"):
        ropespec.cuda.load(path).get_function("k")((1,), (1,), ())
