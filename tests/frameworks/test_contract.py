"""What the harness relies on in every framework. A new one is tested by being listed in NAMES."""

import ml_dtypes
import numpy as np
import pytest

from ropespec import Rope
from ropespec.conformance import frameworks
from ropespec.conformance.buffers import fill
from ropespec.oracle.cases.conditions import Mode
from ropespec.spec.call.invocation import Invocation, Sizes
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.strides import Strides

DTYPES = ["float64", "float32", "float16", ml_dtypes.bfloat16, "complex64", "int64", "int32"]
# With a stride of 0, elements cannot have values of their own.
OF_DATA = [strides for strides in Strides if strides not in (Strides.BROADCAST, Strides.EXPANDED)]


@pytest.fixture(params=frameworks.NAMES)
def framework(request):
    return frameworks.load(request.param)


def laid_out(strides=Strides.CONTIGUOUS, seed=0):
    signature = Signature(frozenset({"q", "k", "cos", "sin"}), "sbhd")
    operands = Invocation(signature, Rope(8), Sizes(2, 5, 6, 3), "bfloat16", strides).operands()
    draw = np.random.default_rng(seed)
    values = {name: draw.integers(-99, 99, each.shape) for name, each in operands.items()}
    return fill(operands, values), values


def placed(framework, buffer):
    if framework.name == "mlx" and len(buffer.image) > 1:
        pytest.skip("MLX has no array of 2^31 elements on one axis")
    return framework.place(buffer, "cpu")


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_cross_bit_for_bit(framework, dtype):
    array = np.frombuffer(np.random.default_rng(0).bytes(4096), dtype).reshape(4, -1)
    native = framework.from_numpy(array)
    back = frameworks.to_numpy(native)
    assert frameworks.owner_of(native) is framework
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize("strides", OF_DATA)
def test_arguments_have_their_values_at_their_strides(framework, strides):
    buffers, values = laid_out(strides)
    for buffer in buffers:
        placement = placed(framework, buffer)
        assert buffer.damage(framework.read_back(placement, buffer), ()) is None
        for name, operand in buffer.operands.items():
            array = framework.to_numpy(placement.arrays[name])
            assert np.array_equal(array, values[name])
            steps = tuple(step // array.itemsize for step in array.strides)
            assert steps == operand.strides or not framework.has_strides


@pytest.mark.parametrize("strides", OF_DATA)
def test_a_write_shows_in_the_image_and_never_in_the_original(framework, strides):
    (*_, buffer), values = laid_out(strides)
    placement = placed(framework, buffer)
    if framework.name == "jax":  # where the only way to spoil an array is to give it away
        placement.arrays["k"].delete()
    else:
        placement.arrays["k"][-1, -1, -1, -1] = 1000
    now = framework.read_back(placement, buffer)
    assert buffer.damage(now, ()).detail.name == "k"
    assert buffer.damage(now, ("k",)) is None
    assert np.array_equal(buffer.view("k").array, values["k"])


@pytest.mark.parametrize(
    "name", [n for n in frameworks.NAMES if Mode.OVERWRITTEN in frameworks.load(n).modes]
)
def test_overwriting_keeps_the_arrays(name):
    framework = frameworks.load(name)
    (first, *_), _ = laid_out()
    (second, *_), values = laid_out(seed=1)
    placement = framework.place(first, "cpu")
    held = placement.arrays["cos"]
    framework.overwrite(placement, second)
    assert np.array_equal(framework.to_numpy(held), values["cos"])


def test_each_mode_keeps_a_functions_meaning(framework):
    assert Mode.PLAIN in framework.modes
    for mode in framework.modes - {Mode.COMPILED}:  # which is slow, and tested with --thorough
        with framework.surroundings():
            doubled = framework.in_mode(lambda x: x + x, mode, "cpu", training=False)
            result = doubled(x=framework.from_numpy(np.arange(3, dtype=np.float32)))
        assert framework.to_numpy(result).tolist() == [0, 2, 4]


@pytest.mark.parametrize("name", [n for n in frameworks.NAMES if frameworks.load(n).has_gradients])
def test_gradients_come_back_or_are_said_to_be_missing(name):
    framework = frameworks.load(name)
    x, sent, constant = (framework.from_numpy(np.float32([n, 5])) for n in (3, 7, 1))
    with framework.surroundings():
        _, pullback = framework.vjp(lambda x: [x * x], [x], inplace=False)
        assert framework.to_numpy(*pullback([sent], False)).tolist() == [2 * 3 * 7, 2 * 5 * 5]
        _, pullback = framework.vjp(lambda x: [constant], [x], inplace=False)
        missing = pullback([sent], False)
        assert missing is None or framework.to_numpy(*missing).tolist() == [0, 0]


def test_devices_are_checked(framework):
    assert framework.device_name(framework.device("cpu")) == "cpu"
    with pytest.raises(ValueError, match="unknown device"):
        framework.device("abacus")
