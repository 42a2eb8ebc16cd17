"""MLX kernels. Arrays are lazy, so an error may come only when a result is read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module
from numpy.typing import NDArray

from ropespec.conformance.buffers import GUARD, GuardedBuffer
from ropespec.conformance.finding import Unavailable, Unsupported
from ropespec.conformance.frameworks.base import Array, Framework, Function, Placement, Pullback
from ropespec.oracle.cases.conditions import Mode
from ropespec.spec.validation import one_of

# What MLX says when Python asks for the value of an array that is being traced.
_NEEDS_VALUES = "Attempting to eval an array during function transformations"


class Mlx(Framework):
    name = "mlx"
    modes = frozenset({Mode.PLAIN, Mode.COMPILED, Mode.CAST, Mode.OVERWRITTEN})
    has_gradients = True
    compiler = "mx.compile"
    traces = True

    def owns(self, value: object) -> bool:
        return isinstance(value, mx.array)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        mx.eval(array)  # from here an error is an exception, and from inside NumPy an abort
        if array.dtype == mx.bfloat16:  # which NumPy lacks
            return np.asarray(np.asarray(array.view(mx.uint16)).view(ml_dtypes.bfloat16))
        return np.asarray(array)

    def from_numpy(self, array: NDArray[Any]) -> Array:
        if not hasattr(mx, array.dtype.name):
            raise Unavailable(f"MLX has no {array.dtype.name}")
        if array.dtype == ml_dtypes.bfloat16:
            return mx.array(array.view(np.uint16)).view(mx.bfloat16)
        return mx.array(array, getattr(mx, array.dtype.name))  # else float64 is narrowed

    def device(self, requested: object) -> str:
        return one_of("device", requested or mx.default_device().type.name, ("cpu", "gpu"))

    def lacks(self, device: str) -> str | None:
        return None if mx.is_available(_device(device)) else f"MLX sees no {device} to run on"

    def place(self, buffer: GuardedBuffer, device: str) -> Placement:
        if reason := self.lacks(device):
            raise Unsupported(reason)
        if len(buffer.image) > 1:
            raise Unsupported("an axis of an MLX array has fewer than 2^31 elements")
        with mx.stream(_device(device)):
            flat = self.from_numpy(buffer.image[0])
            arrays = {
                name: mx.as_strided(flat, operand.shape, operand.strides, GUARD + operand.offset)
                for name, operand in buffer.operands.items()
            }
        mx.eval(arrays)
        return Placement(flat, arrays)

    def overwrite(self, placement: Placement, buffer: GuardedBuffer) -> None:
        for name, array in placement.arrays.items():
            array[...] = self.from_numpy(buffer.view(name).array.copy())

    def read_back(self, placement: Placement, buffer: GuardedBuffer) -> NDArray[Any]:
        """Assignment gives the caller's array new memory, and leaves the old as it was."""
        image = self.to_numpy(placement.image).reshape(buffer.image.shape).copy()
        for name, array in placement.arrays.items():
            buffer.view(name, image).array[...] = self.to_numpy(array)
        return image

    def is_module(self, cls: type) -> bool:
        return issubclass(cls, Module)

    def build_module(
        self, construct: Callable[[], Any], dtype: str, device: str, meta_init: str | None
    ) -> Function:
        module = construct()
        module.set_dtype(getattr(mx, dtype))  # which spares names that start with an underscore
        built: Function = module
        return built

    def in_mode(self, function: Function, mode: Mode, device: str, training: bool) -> Function:
        def within(**arguments: Any) -> Any:
            with mx.stream(_device(device)):
                if mode == Mode.COMPILED:
                    return _compiled(function, arguments)
                return function(**arguments)

        return within

    def vjp(
        self, function: Callable[..., Sequence[Any]], inputs: Sequence[Array], inplace: bool
    ) -> tuple[Sequence[Any], Pullback]:
        """MLX keeps no graph to go back through: it traces the function again."""

        def forward(*data: Array) -> Sequence[Any]:
            return function(*(mx.array(each) if inplace else each for each in data))

        results = forward(*inputs)

        def pullback(upstream: Sequence[Array], retain: bool) -> Sequence[Array]:
            sent = [each.astype(y.dtype) for y, each in zip(results, upstream, strict=True)]
            return mx.vjp(forward, list(inputs), sent)[1]

        return results, pullback

    def trace(
        self, function: Function, arrays: Mapping[str, Array], shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        """The zeros take no memory, since nothing that is made of them is read."""
        resized = {name: mx.zeros(shapes[name], arrays[name].dtype) for name in shapes}
        copies = {name: mx.array(array) for name, array in arrays.items()}
        mx.compile(lambda traced: function(traced))(copies | resized)


FRAMEWORK = Mlx()


def _device(name: str) -> mx.Device:
    return mx.Device(getattr(mx, name))


def _compiled(function: Function, arguments: dict[str, Any]) -> Any:
    """The arrays are traced, and the rest are constants."""
    arrays = {name: value for name, value in arguments.items() if isinstance(value, mx.array)}

    def pure(traced: dict[str, Array]) -> tuple[Any, dict[str, Array]]:
        copies = {name: mx.array(array) for name, array in traced.items()}
        return function(**arguments | copies), copies

    try:
        result, after = mx.compile(pure)(arrays)
    except ValueError as error:
        if _NEEDS_VALUES in str(error):
            raise Unsupported("mx.compile cannot trace it: it reads array values") from None
        raise
    for name, array in arrays.items():  # an assignment does not leave a compiled function
        array[...] = after[name]
    return result
