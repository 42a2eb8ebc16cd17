"""NumPy kernels. bfloat16 is that of ml_dtypes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.buffers import GUARD, GuardedBuffer, StridedView
from ropespec.conformance.frameworks.base import Array, Framework, Placement, unreserved
from ropespec.oracle.cases.conditions import Mode
from ropespec.spec.validation import InputError


class NumPy(Framework):
    name = "numpy"
    modes = frozenset({Mode.PLAIN, Mode.OVERWRITTEN})

    def owns(self, value: object) -> bool:
        return isinstance(value, np.ndarray)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def from_numpy(self, array: NDArray[Any]) -> Array:
        return array

    def device(self, requested: object) -> str:
        if requested not in (None, "cpu"):
            raise InputError(f"unknown device {requested!r}: NumPy runs on the CPU")
        return "cpu"

    def place(self, buffer: GuardedBuffer, device: str) -> Placement:
        # Mapped memory starts at a page, so a kernel that calls C gets aligned pointers.
        flat = np.frombuffer(unreserved(buffer.size * buffer.image.itemsize), buffer.image.dtype)
        arrays = {
            name: StridedView(flat, GUARD + operand.offset, operand.shape, operand.strides).array
            for name, operand in buffer.operands.items()
        }
        image = StridedView(flat, 0, buffer.image.shape, (buffer.pitch, 1)).array
        placement = Placement(image, arrays)
        self.overwrite(placement, buffer)
        return placement

    def overwrite(self, placement: Placement, buffer: GuardedBuffer) -> None:
        placement.image[...] = buffer.image


FRAMEWORK = NumPy()
