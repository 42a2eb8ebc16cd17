import sys

import ml_dtypes
import numpy as np
import pytest
from frameworks import numpy_kernels
from frameworks.numpy_kernels import rotate
from numpy.lib.stride_tricks import as_strided
from shell import run
from verify.verifying import proof_of

import ropespec
from ropespec.conformance.detect import detect

in_numpy = ropespec.kernel(framework="numpy", dtypes=(np.float32, ml_dtypes.bfloat16))


@pytest.mark.parametrize(
    ("name", "grade"), [("declared", "exact-angle"), ("in_place_in_storage", "storage")]
)
def test_a_correct_kernel_passes_in_every_dtype(name, grade):
    report = ropespec.check(getattr(numpy_kernels, name))
    assert (report.verdict, report.grade, report.ran_on) == ("pass", grade, "cpu"), report
    passed = {f.case.rpartition("/")[2] for f in report.findings if f.status == "pass"}
    assert passed == {"float32", "float16", "bfloat16"}


def test_stored_vectors_and_vast_strides_reach_it():
    assert ropespec.check(numpy_kernels.declared, vectors="core")
    assert ropespec.check(numpy_kernels.declared, thorough=True, select="d128/spread*")


def ignores_strides(x, positions, config):
    dense = np.empty(x.shape, x.dtype).strides
    return rotate(as_strided(x, x.shape, dense), positions, config)


def narrow_positions(x, positions, config):
    return rotate(x, positions.astype(ml_dtypes.bfloat16).astype(np.float64), config)


def overwrites(x, positions, config):
    x[...] = rotate(x, positions, config)
    return x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (ignores_strides, "strides.ignored"),
        (narrow_positions, "low-precision-angle"),
        (overwrites, "race-or-aliasing.argument-changed"),
    ],
)
def test_a_fault_is_caught_and_named(function, cause):
    report = ropespec.check(in_numpy(function), select="d8/[efp]*")
    assert [diagnosis.id for diagnosis in report.diagnoses] == [cause]


def test_a_check_never_imports_torch():
    script = (
        "import sys, ropespec; from frameworks.numpy_kernels import rotate\n"
        "assert ropespec.check(ropespec.kernel(framework='numpy')(rotate), select='d8/edges')\n"
        "assert 'torch' not in sys.modules"
    )
    result = run(sys.executable, "-c", script)
    assert result.returncode == 0, result.stderr


def test_a_kernel_that_forgets_the_option_gets_one_hint(tmp_path):
    result = run("ropespec", "check", "tests/frameworks/forgetful.py:forgetful")
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert 'framework="numpy"' in result.stderr

    (tmp_path / "test_mine.py").write_text(
        "import ropespec\nfrom frameworks.forgetful import forgetful\n"
        "test_rope = ropespec.suite(forgetful)\n"
    )
    result = run("pytest", "-q", cwd=tmp_path)
    assert result.returncode == 1
    assert "1 failed" in result.stdout and 'framework="numpy"' in result.stdout


def test_a_kernel_that_takes_some_tensors_keeps_its_report_and_gets_the_hint_too():
    def converts(x, positions, config):
        return rotate(np.asarray(x), np.asarray(positions), config)

    report = ropespec.check(ropespec.kernel(converts), select="d8/edges")
    assert report.counts == {"pass": 2, "crash": 1}
    assert 'declare framework="numpy"' in str(report)


def test_a_kernel_that_is_declared_as_torch_gets_the_hint():
    with pytest.raises(ValueError, match='declare framework="numpy"'):
        ropespec.check(ropespec.kernel(framework="torch")(rotate), select="d8/edges")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"framework": "numpy", "backward": True}, "numpy has none"),
        ({"framework": "numpy", "device": "cuda"}, "runs on the CPU"),
        ({"framework": "nunpy"}, "did you mean 'numpy'"),
    ],
)
def test_bad_declarations_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        ropespec.kernel(**options)(rotate)


def test_detect_keeps_the_framework_and_verify_says_unknown():
    found = detect(numpy_kernels.declared, "declared")
    assert (found.verdict, found.options["framework"]) == ("pass", "numpy")
    assert proof_of(numpy_kernels.in_place_in_storage).verdict == "unknown"
