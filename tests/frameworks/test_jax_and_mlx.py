import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import mlx.core as mx
import mlx.nn
import numpy as np
import pytest
from faults.running import ids
from frameworks import jax_kernels, mlx_kernels
from shell import run

import ropespec
from ropespec.conformance import frameworks
from ropespec.conformance.detect import detect

KERNELS = {"jax": jax_kernels, "mlx": mlx_kernels}
both = pytest.mark.parametrize("name", KERNELS)
ONE = {"layout": "bshd", "dtypes": ("float32",)}


@both
def test_values_and_gradients_pass_in_every_dtype(name):
    kernel = jax_kernels.jitted if name == "jax" else mlx_kernels.eager
    report = ropespec.check(kernel, select="d8/gradient")
    assert (report.counts, report.grade, report.ran_on) == ({"pass": 3}, "fp32", "cpu"), report


@pytest.mark.slow
@pytest.mark.parametrize(
    "kernel",
    [
        *(jax_kernels.eager, jax_kernels.jitted, jax_kernels.given_table, jax_kernels.attention),
        *(
            mlx_kernels.eager,
            mlx_kernels.in_place,
            jax_kernels.fused,
            mlx_kernels.cached,
            mlx_kernels.Module,
            mlx_kernels.attention,
        ),
    ],
    ids=lambda kernel: f"{kernel.__module__}.{kernel.__name__}",
)
def test_a_correct_kernel_passes_every_case(kernel):
    report = ropespec.check(kernel)
    assert report, report
    compiled = ropespec.check(kernel, thorough=True, select="d128/compiled")
    assert compiled.counts == {"unsupported" if kernel is mlx_kernels.cached else "pass": 3}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "preset"),
    [(mx.fast.rope, "mlx"), (mx.fast.rope, "mlx-interleaved"), (mlx.nn.RoPE, "mlx-nn")],
)
def test_mlx_s_own_rope_passes(function, preset):
    report = ropespec.check(function, like=preset)
    assert report, report


@both
@pytest.mark.slow
def test_a_check_never_imports_torch(name):
    script = (
        f"import sys, ropespec; from frameworks.{name}_kernels import eager\n"
        "assert ropespec.check(eager, select='d2/edges/*/float32')\n"
        "assert 'torch' not in sys.modules"
    )
    result = run(sys.executable, "-c", script)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("name", "stop"), [("jax", jax.lax.stop_gradient), ("mlx", mx.stop_gradient)]
)
@pytest.mark.slow
def test_a_lost_gradient_fails(name, stop):
    @ropespec.kernel(framework=name, backward=True, **ONE)
    def kernel(x, positions, rope):
        return KERNELS[name].apply_rope(stop(x), positions, rope.base)

    (finding,) = ropespec.check(kernel, select="d8/gradient").findings
    assert finding.violation.element.output == "x.grad"


def test_a_fault_that_only_jit_shows_fails_by_default():
    @ropespec.kernel(framework="jax", **ONE)
    def kernel(x, positions, rope):
        traced = isinstance(x, jax.core.Tracer)
        return jax_kernels.apply_rope(x, positions + traced, rope.base)

    assert ropespec.check(kernel, select="d8/compiled").verdict == "fail"


@both
def test_a_kernel_that_cannot_be_traced_declines_the_compiled_cases(name):
    @ropespec.kernel(framework=name, **ONE)
    def kernel(x, positions, rope):
        assert int(positions.min()) >= 0
        return KERNELS[name].apply_rope(x, positions, rope.base)

    report = ropespec.check(kernel, thorough=True, select="d128/compiled")
    assert report.counts == {"unsupported": 1}, report


@pytest.mark.slow
def test_positions_are_int32_and_float64_is_undecided_until_x64_is_set():
    seen = set()

    @ropespec.kernel(framework="jax", layout="bshd", dtypes=("float64",))
    def kernel(x, positions, rope):
        seen.add(positions.dtype.name)
        first, second = jnp.split(x, 2, -1)
        angles = positions[..., None, None]
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    report = ropespec.check(kernel, select="d2/prefill")
    assert report.verdict == "undecided" and "jax_enable_x64" in str(report)
    with jax.enable_x64(True):
        assert ropespec.check(kernel, select="d2/prefill")
    assert ropespec.check(ropespec.kernel(framework="jax", **ONE)(kernel), select="d2/prefill")
    assert seen == {"int32", "int64"}


@pytest.mark.slow
def test_donating_or_assigning_to_the_data_needs_inplace():
    def donates(x, positions, rope):
        return jax.jit(jax_kernels.apply_rope, donate_argnums=0)(x, positions, rope.base)

    def assigns(x, positions, rope):
        x[...] = mlx_kernels.apply_rope(x, positions, rope.base)
        return x

    for name, function in (("jax", donates), ("mlx", assigns)):
        stated, forgotten = (
            ropespec.check(
                ropespec.kernel(framework=name, inplace=flag, **ONE)(function), select="d2/prefill"
            )
            for flag in (True, False)
        )
        assert stated and ids(forgotten) == ["race-or-aliasing.argument-changed"]


@pytest.mark.slow
def test_frequencies_that_are_an_mlx_parameter_are_cast_with_the_model():
    @ropespec.kernel(framework="mlx", layout="bshd", dtypes=("bfloat16",))
    class Public(mlx_kernels.Module):
        name = "timescale"

    assert ropespec.check(mlx_kernels.Module, select="d8/edges")
    assert ropespec.check(Public, select="d8/edges").verdict == "fail"


@pytest.mark.parametrize(
    ("name", "declared"),
    [("jax", {}), ("mlx", {}), ("jax", {"framework": "mlx"}), ("mlx", {"framework": "jax"})],
)
@pytest.mark.slow
def test_a_kernel_of_another_framework_gets_a_hint(name, declared):
    kernel = ropespec.kernel(**ONE | declared)(KERNELS[name].eager.__wrapped__)
    with pytest.raises(ValueError, match=f'declare framework="{name}"'):
        ropespec.check(kernel, select="d2/prefill")


@both
def test_assert_conforms_and_rotate_take_their_arrays(name):
    framework, rope = frameworks.load(name), ropespec.Rope(8)
    x = framework.from_numpy(np.cos(np.arange(48)).reshape(1, 3, 2, 8).astype(ml_dtypes.bfloat16))
    positions = framework.from_numpy(np.int32([[0, 7, 900]]))
    result = KERNELS[name].apply_rope(x, positions, rope.base)
    ropespec.assert_conforms(result, x, positions, rope, "bshd")
    assert framework.owns(ropespec.rotate(x, positions, rope, "bshd"))
    with pytest.raises(AssertionError, match="not RoPE"):
        ropespec.assert_conforms(result, x, positions + 1, rope, "bshd")


def test_xla_may_flush_subnormals_and_numpy_may_not():
    x, positions = jnp.asarray(np.full((1, 3, 2, 8), 1e-39, np.float32)), jnp.asarray([[0, 7, 900]])
    result = jax_kernels.apply_rope(x, positions, 1e4)
    ropespec.assert_conforms(result, x, positions, ropespec.Rope(8), "bshd")
    with pytest.raises(AssertionError, match="not RoPE"):
        ropespec.assert_conforms(np.asarray(result), x, positions, ropespec.Rope(8), "bshd")


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"])
def test_jax_has_fp8_and_mlx_says_that_it_has_none(dtype):
    codes = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, dtype))
    back = frameworks.to_numpy(frameworks.load("jax").from_numpy(codes))
    assert (back.dtype, back.tobytes()) == (codes.dtype, codes.tobytes())
    with pytest.raises(ropespec.Unsupported, match=f"MLX has no {dtype}"):
        frameworks.load("mlx").from_numpy(codes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target"), [("jax", "apply_rope"), ("mlx", "apply_rope"), ("mlx", "Module")]
)
def test_detect_finds_the_framework(name, target):
    found = detect(getattr(KERNELS[name], target), target)
    assert found.verdict == "pass", found
    assert (found.options["framework"], found.options["layout"]) == (name, "bshd")
