"""The array libraries whose kernels can be checked. Each is one module, loaded when it is used."""

import inspect
import sys
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.frameworks.base import Framework
from ropespec.spec.validation import InputError, one_of

NAMES = ("torch", "jax", "mlx", "numpy")
DEFAULT = NAMES[0]
_CORES = {"mlx": "mlx.core"}  # the module that has the arrays, if it is not the top one


def load(name: object) -> Framework:
    return _load(one_of("framework", name, NAMES))


@cache
def _load(name: str) -> Framework:
    try:
        framework: Framework = import_module(f"{__name__}.{name}").FRAMEWORK
    except ImportError as error:
        advice = f'run pip install ".[{name}]" in a clone of ropespec'
        raise InputError(f"framework {name} cannot be imported ({error}): {advice}") from None
    return framework


def imported_beside(function: object) -> list[str]:
    """Those that the function's own module has imported, in the order of NAMES."""
    home = inspect.getmodule(function)
    members = [home, *vars(home).values()] if home else []
    modules = (
        inspect.getmodule(each) for each in members if inspect.ismodule(each) or callable(each)
    )
    roots = {module.__name__.partition(".")[0] for module in modules if module}
    return [name for name in NAMES if name in roots]


def owner_of(value: object) -> Framework | None:
    """A library that nobody has imported has made no array, so it is not imported here."""
    loaded = (_load(name) for name in NAMES if _CORES.get(name, name) in sys.modules)
    return next((framework for framework in loaded if framework.owns(value)), None)


def to_numpy(value: object) -> NDArray[Any]:
    """From any framework's array, or whatever else NumPy can read. It may share memory."""
    owner = owner_of(value)
    return owner.to_numpy(value) if owner else np.asarray(value)
