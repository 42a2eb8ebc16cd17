"""Holds a launch's arguments against the kernel's parameters, which CUDA itself never does."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ropespec.spec.validation import InputError

# As CuPy passes them.
_PYTHON_TYPES = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_KINDS = {"f": "float", "E": "bfloat", "i": "int", "u": "uint"}


@dataclass(frozen=True)
class ParameterType:
    """As signature.h describes it."""

    pointer: bool
    kind: str
    size: int


def packed(
    name: str, parameters: Sequence[ParameterType], arguments: Sequence[object]
) -> list[bytes]:
    """The bytes of each argument."""
    if len(arguments) != len(parameters):
        raise InputError(f"{name} takes {len(parameters)} arguments, and got {len(arguments)}")
    values = []
    for number, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True), 1):
        try:
            values.append((_pointer if parameter.pointer else _value)(parameter, argument))
        except InputError as error:
            raise InputError(f"argument {number} of {name} {error}") from None
    return values


def _type(parameter: ParameterType) -> str:
    kind = parameter.kind
    if kind in _KINDS:
        return f"{_KINDS[kind]}{8 * parameter.size}"
    return "bool" if kind == "b" else f"a struct of {parameter.size} bytes"


def _pointer(parameter: ParameterType, argument: object) -> bytes:
    if argument is None or (isinstance(argument, int | np.integer) and argument == 0):
        return bytes(8)
    if not isinstance(argument, torch.Tensor):
        raise InputError(
            "is a pointer: pass the torch tensor itself, so that its bounds are known, "
            f"not {type(argument).__name__}"
        )
    held = str(argument.dtype.to_real()).removeprefix("torch.")
    if parameter.kind in "fE":
        misread = held != _type(parameter)
    else:  # floats are often moved as integers or as bytes, and anything as a vector type
        misread = "int" in held and parameter.size not in (0, 1, argument.element_size())
    if misread and argument.element_size() > 1:
        raise InputError(
            f"points to {_type(parameter)}, and the tensor holds {held}; "
            "if that is meant, pass tensor.view(dtype)"
        )
    return argument.data_ptr().to_bytes(8, sys.byteorder)


def _value(parameter: ParameterType, argument: object) -> bytes:
    wanted, kind = _type(parameter), parameter.kind
    array: NDArray[Any]
    if type(argument) in _PYTHON_TYPES:
        array = np.asarray(argument, _PYTHON_TYPES[type(argument)])
    elif isinstance(argument, np.generic | np.ndarray) and argument.size == 1:
        array = np.asarray(argument)
    else:
        raise InputError(f"is {wanted}: pass a NumPy scalar, not {type(argument).__name__}")
    if kind in "iub" and array.dtype.kind in "iub" and array.itemsize >= parameter.size:
        # CUDA takes the low bytes of a wider integer, which is right as long as the value fits.
        limits = np.iinfo(wanted) if kind != "b" else None
        low, high = (limits.min, limits.max) if limits else (0, 1)
        if array.itemsize > parameter.size and not low <= int(array.item()) <= high:
            raise InputError(f"is {wanted}, which cannot hold {array.item():,}")
    elif array.dtype.name != wanted and (kind != "V" or array.itemsize != parameter.size):
        advice = f": pass numpy.{wanted}(value)" if kind in "fiu" else ""
        raise InputError(f"is {wanted}, and got {array.dtype.name}{advice}")
    return array.tobytes()[: parameter.size]
