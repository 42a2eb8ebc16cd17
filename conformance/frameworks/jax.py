"""JAX kernels. Arrays are immutable and have no strides, so each argument is a plain copy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.buffers import GuardedBuffer
from ropespec.conformance.finding import Unavailable, Unsupported
from ropespec.conformance.frameworks.base import Array, Framework, Function, Placement, Pullback
from ropespec.oracle.cases.conditions import Mode
from ropespec.spec.validation import one_of

# What JAX raises when Python asks for the value of an array that is being traced.
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class Jax(Framework):
    name = "jax"
    modes = frozenset({Mode.PLAIN, Mode.COMPILED})
    has_gradients = True
    has_strides = False
    compiler = "jax.jit"
    usually_compiled = True
    traces = True
    flushes_subnormals = True

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def from_numpy(self, array: NDArray[Any]) -> Array:
        with jax.enable_x64(True):
            return jax.device_put(array, _first("cpu"))

    def beside(self, other: Array, array: NDArray[Any]) -> Array:
        return jax.device_put(array, other.sharding)

    def device(self, requested: object) -> str:
        if requested is None:
            return jax.default_backend()
        return one_of("device", "gpu" if requested == "cuda" else requested, ("cpu", "gpu", "tpu"))

    def lacks(self, device: str) -> str | None:
        try:
            _first(device)
        except RuntimeError:
            return f"JAX sees no device {device} to run on"
        return None

    def device_name(self, device: str) -> str:
        return str(_first(device).device_kind)

    def place(self, buffer: GuardedBuffer, device: str) -> Placement:
        """Unless the user has set jax_enable_x64, positions become int32, as in their model."""
        if reason := self.lacks(device):
            raise Unsupported(reason)
        if buffer.image.dtype == np.float64 and not jax.enable_x64.value:
            raise Unavailable("JAX has float64 only once jax_enable_x64 is set")
        copies = {name: buffer.view(name).array.copy() for name in buffer.operands}
        return Placement(None, {n: jax.device_put(c, _first(device)) for n, c in copies.items()})

    def read_back(self, placement: Placement, buffer: GuardedBuffer) -> NDArray[Any]:
        """An argument that was donated is lost to the caller, as if it had been overwritten."""
        donated = [name for name, array in placement.arrays.items() if array.is_deleted()]
        image = buffer.image.copy() if donated else buffer.image
        for name in donated:
            bits = buffer.view(name, image.view(f"i{image.itemsize}")).array
            bits[...] = ~bits
        return image

    def in_mode(self, function: Function, mode: Mode, device: str, training: bool) -> Function:
        def within(**arguments: Any) -> Any:
            with jax.default_device(_first(device)):
                if mode != Mode.COMPILED:
                    return function(**arguments)
                try:
                    return _jitted(function, arguments)
                except _NEEDS_VALUES:
                    raise Unsupported("jax.jit cannot trace it: it reads array values") from None

        return within

    def vjp(
        self, function: Callable[..., Sequence[Any]], inputs: Sequence[Array], inplace: bool
    ) -> tuple[Sequence[Any], Pullback]:
        results, back = jax.vjp(function, *inputs)

        def pullback(upstream: Sequence[Array], retain: bool) -> Sequence[Array]:
            sent = [each.astype(y.dtype) for y, each in zip(results, upstream, strict=True)]
            return list(back(sent))

        return results, pullback

    def trace(
        self, function: Function, arrays: Mapping[str, Array], shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        abstract: Any = jax.ShapeDtypeStruct
        resized = {name: abstract(shapes[name], arrays[name].dtype) for name in shapes}
        jax.eval_shape(lambda traced: function(traced), {**arrays, **resized})


FRAMEWORK = Jax()


def _first(device: str) -> Any:
    return jax.local_devices(backend=device)[0]


def _jitted(function: Function, arguments: dict[str, Any]) -> Any:
    """The arrays are traced, and the rest are constants."""
    arrays = {name: value for name, value in arguments.items() if isinstance(value, jax.Array)}
    return jax.jit(lambda traced: function(**arguments | traced))(arrays)
