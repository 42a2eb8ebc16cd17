"""Finding, compiling and caching source, and saying why that cannot be done."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import ropespec
from ropespec.conformance.backends.cuda import build, toolchain
from ropespec.conformance.backends.cuda.source import Source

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
        patch.delattr(build, "_compile")
        assert build.build(Source(path, options, ())).library.exists()
    write("#define VALUE (2 + EXTRA)", "value.h")
    assert stored(ropespec.cuda.load("kernel.cu", options=options)) == 12


@pytest.mark.slow
def test_a_mangled_kernel_needs_no_name_expression(write, cache):
    module = ropespec.cuda.load(write("template <int N> __global__ void k(int* o, int) {*o = N;}"))
    assert stored(module, "k<5>") == 5
    with pytest.raises(ValueError, match=r"kernel\.cu has no such kernel: 'rope' was not declared"):
        module.get_function("rope")


def test_source_for_nvrtc_may_declare_the_standard_integers(write, cache):
    types = "typedef long long int64_t;\nusing uint64_t = unsigned long long;\n"
    value = "#define VALUE sizeof(int64_t) + sizeof(uint64_t)\n"
    assert stored(ropespec.cuda.load(write(types + value + STORE))) == 16


def test_two_modules_do_not_share_a_templates_shared_memory(write, cache):
    source = "template <int N> __global__ void k(int* o, int) { __shared__ int s; *o = s = VALUE; }"
    for value in (1, 2):
        path = write(f"#define VALUE {value}\n{source}")
        assert stored(ropespec.cuda.load(path, name_expressions=["k<0>"]), "k<0>") == value


def test_a_library_is_not_seen_until_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("ROPESPEC_CACHE", str(tmp_path))

    def overtaken(target):
        target.write_text("half")
        rival = toolchain.cached(["same"], lambda other: other.write_text("whole"))
        assert rival.read_text() == "whole"
        target.write_text("whole")

    library = toolchain.cached(["same"], overtaken)
    assert library.read_text() == "whole"
    assert list(library.parent.iterdir()) == [library]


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


def test_fast_math_loses_the_phase_of_a_large_angle(write, cache):
    path = write('extern "C" __global__ void k(float x, float* o) { *o = sinf(x); }')
    out = torch.zeros(1)
    launch = ropespec.cuda.load(path, options=["--use_fast_math"]).get_function("k")
    launch((1,), (1,), (np.float32(131_071), out))
    assert 1e-3 < abs(out.item() - np.sin(131_071.0)) < 3 * 2**-24 * 131_071


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('\nextern "C" __global__ void k() { asm volatile("bar.sync 0;"); }', "line 2: inline PTX"),
        ("__global__ void k() {}\n__global__ void go() { k<<<1, 1>>>(); }", "launches another"),
        ("#include <torch/extension.h>", "line 1: torch's C.. API"),
        ("__global__ void k(int* x) { *x = __dp4a(1, 2, 3); }", "__dp4a cannot be emulated"),
        ('// asm("trap;")\n__global__ void k() { oops; }', r"not compile.* kernel.cu:2:.*'oops'"),
    ],
)
def test_what_cannot_be_emulated_is_refused_in_one_line(write, cache, source, message):
    with pytest.raises(ValueError, match=message) as refusal:
        ropespec.cuda.load(write(source))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("variable", "message"),
    [("PATH", r"g\+\+ is not on PATH"), ("CUDA_HOME", "needs the CUDA toolkit's headers")],
)
def test_a_missing_tool_is_named(write, tmp_path, monkeypatch, variable, message):
    monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(ValueError, match=message):
        ropespec.cuda.load(write(STORE))


def test_bad_requests(write):
    with pytest.raises(ValueError, match=r"no such file: .*absent\.cu"):
        ropespec.cuda.load("absent.cu")
    with pytest.raises(ValueError, match="option '--dlto' cannot be emulated"):
        ropespec.cuda.load(write(STORE), options=["--dlto"])
    with pytest.raises(ValueError, match="options must be a list"):
        ropespec.cuda.load(write(STORE), options="-O3")
