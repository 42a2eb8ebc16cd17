"""Finding, compiling and caching source, and saying why that cannot be done."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import ropespec
from ropespec.conformance.backends.cuda import nvcc, program

pytestmark = pytest.mark.usefixtures("emulation")

STORE = 'extern "C" __global__ void store(int* out, int add) { *out = VALUE + add; }\n'


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def write(text, name="kernel.cu"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def stored(module, name="store", add=0):
    out = torch.zeros(1, dtype=torch.int32)
    module.get_function(name)((1,), (1,), (out, add))
    return out.item()


def test_a_build_is_reused_until_a_header_changes(write, cache, tmp_path, monkeypatch):
    write("#define VALUE (1 + EXTRA)", "value.h")
    path = write(f'#include "value.h"\n{STORE}')
    monkeypatch.chdir(tmp_path)
    options = ("-D", "EXTRA=10", "--std=c++17", "-lineinfo")
    module = ropespec.cuda.load("kernel.cu", options=options)
    assert stored(module) == 11
    with pytest.raises(ValueError, match="is int32, which cannot hold 2,147,483,648"):
        stored(module, add=2**31)
    with monkeypatch.context() as patch:
        patch.delattr(nvcc, "_run")
        patch.setattr(program, "_programs", {})
        assert stored(ropespec.cuda.load(path, options=options)) == 11
    write("#define VALUE (2 + EXTRA)", "value.h")
    assert stored(ropespec.cuda.load("kernel.cu", options=options)) == 12


@pytest.mark.slow
def test_a_mangled_kernel_needs_no_name_expression(write, cache):
    module = ropespec.cuda.load(write("template <int N> __global__ void k(int* o, int) {*o = N;}"))
    assert stored(module, "k<5>") == 5
    with pytest.raises(ValueError, match=r'kernel\.cu has no such kernel: identifier "rope" is'):
        module.get_function("rope")


@pytest.mark.slow
def test_source_for_nvrtc_may_declare_the_standard_integers(write, cache):
    types = "typedef long long int64_t;\nusing uint64_t = unsigned long long;\n"
    value = "#define VALUE sizeof(int64_t) + sizeof(uint64_t)\n"
    assert stored(ropespec.cuda.load(write(types + value + STORE))) == 16


@pytest.mark.slow
def test_processes_may_build_at_once(write, tmp_path, monkeypatch):
    monkeypatch.setenv("ROPESPEC_CACHE", str(tmp_path / "empty"))
    write(f"#define VALUE 3\n{STORE}")
    script = write(
        "import ropespec, torch\n"
        "out = torch.zeros(1, dtype=torch.int32)\n"
        "ropespec.cuda.load('kernel.cu').get_function('store')((1,), (1,), (out, 0))\n"
        "raise SystemExit(out.item())",
        "script.py",
    )
    processes = [subprocess.Popen([sys.executable, script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [3, 3, 3]


@pytest.mark.slow
def test_fast_math_loses_the_phase_of_a_large_angle(write, cache):
    path = write('extern "C" __global__ void k(float x, float* o) { *o = sinf(x); }')
    out = torch.zeros(1)
    launch = ropespec.cuda.load(path, options=["--use_fast_math"]).get_function("k")
    launch((1,), (1,), (np.float32(131_071), out))
    assert 1e-3 < abs(out.item() - np.sin(131_071.0)) < 3 * 2**-24 * 131_071


@pytest.mark.slow
def test_source_that_does_not_compile_gets_nvccs_message(write, cache):
    with pytest.raises(ValueError, match=r'kernel\.cu\(2\): error: identifier "oops"'):
        ropespec.cuda.load(write("\n__global__ void k() { oops; }"))


@pytest.mark.slow
def test_what_cannot_be_emulated_is_named_with_its_line(write, cache):
    body = 'if (add) asm volatile("barrier.cluster.arrive;"); *out = 4;'
    module = ropespec.cuda.load(
        write(f'\nextern "C" __global__ void store(int* out, int add) {{{body}}}')
    )
    assert stored(module) == 4
    with pytest.raises(
        ropespec.Unsupported, match=r"kernel\.cu, line 2: .* barrier\.cluster\.arrive"
    ):
        stored(module, add=1)


def test_a_missing_compiler_is_named(write, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(ValueError, match="has no bin/nvcc"):
        ropespec.cuda.load(write(STORE))


def test_bad_requests(write):
    with pytest.raises(ValueError, match=r"no such file: .*absent\.cu"):
        ropespec.cuda.load("absent.cu")
    with pytest.raises(ValueError, match="Unknown option '--nonsense'"):
        ropespec.cuda.load(write(STORE), options=["--nonsense"])
    with pytest.raises(ValueError, match="options must be a list"):
        ropespec.cuda.load(write(STORE), options="-O3")


def test_a_folder_that_does_not_hold_the_engine_is_refused(tmp_path):
    with pytest.raises(ValueError, match="install apache-tvm-ffi"):
        ropespec.cuda.load_tvm_ffi("host/ffi.cu", tvm_ffi=tmp_path)
    with pytest.raises(ValueError, match="does not hold the package sglang"):
        ropespec.cuda.sglang_jit(tmp_path)
    with pytest.raises(ValueError, match=r"there is no .*rope\.cu"):
        ropespec.cuda.load_ggml(tmp_path)
