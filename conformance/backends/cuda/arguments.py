"""Holds a launch's arguments against the kernel's parameters, which CUDA itself never does."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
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
    _check_pointee(parameter, argument.dtype)
    return argument.data_ptr().to_bytes(8, sys.byteorder)


@cache
def _check_pointee(parameter: ParameterType, dtype: torch.dtype) -> None:
    held = str(dtype.to_real()).removeprefix("torch.")
    if parameter.kind in "fE":
        misread = held != _type(parameter)
    else:  # floats are often moved as integers or as bytes, and anything as a vector type
        misread = "int" in held and parameter.size not in (0, 1, dtype.itemsize)
    if misread and dtype.itemsize > 1:
        raise InputError(
            f"points to {_type(parameter)}, and the tensor holds {held}; "
            "if that is meant, pass tensor.view(dtype)"
        )


def _value(parameter: ParameterType, argument: object) -> bytes:
    array: NDArray[Any]
    if type(argument) in _PYTHON_TYPES:
        array = np.asarray(argument, _PYTHON_TYPES[type(argument)])
    elif isinstance(argument, np.generic | np.ndarray) and argument.size == 1:
        array = np.asarray(argument)
    else:
        kind = type(argument).__name__
        raise InputError(f"is {_type(parameter)}: pass a NumPy scalar, not {kind}")
    return _converted(parameter, array.dtype, array.tobytes())


@lru_cache(maxsize=1024)
def _converted(parameter: ParameterType, dtype: np.dtype[Any], content: bytes) -> bytes:
    wanted, kind = _type(parameter), parameter.kind
    if kind in "iub" and dtype.kind in "iub" and dtype.itemsize >= parameter.size:
        # CUDA takes the low bytes of a wider integer, which is right as long as the value fits.
        limits = np.iinfo(wanted) if kind != "b" else None
        low, high = (limits.min, limits.max) if limits else (0, 1)
        value = np.frombuffer(content, dtype).item()
        if dtype.itemsize > parameter.size and not low <= value <= high:
            raise InputError(f"is {wanted}, which cannot hold {value:,}")
    elif dtype.name != wanted and (kind != "V" or dtype.itemsize != parameter.size):
        advice = f": pass numpy.{wanted}(value)" if kind in "fiu" else ""
        raise InputError(f"is {wanted}, and got {dtype.name}{advice}")
    return content[: parameter.size]
