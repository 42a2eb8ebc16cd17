"""The array libraries whose kernels can be checked. Each is one module, loaded when it is used."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.frameworks.base import Framework
from ropespec.spec.validation import one_of

NAMES = ("torch", "numpy")
DEFAULT = NAMES[0]


def load(name: object) -> Framework:
    return _load(one_of("framework", name, NAMES))


@cache
def _load(name: str) -> Framework:
    framework: Framework = import_module(f"{__name__}.{name}").FRAMEWORK
    return framework


def owner_of(value: object) -> Framework | None:
    """A library that nobody has imported has made no array, so it is not imported here."""
    loaded = (load(name) for name in NAMES if name in sys.modules)
    return next((framework for framework in loaded if framework.owns(value)), None)


def to_numpy(value: object) -> NDArray[Any]:
    """From any framework's array, or whatever else NumPy can read. It may share memory."""
    owner = owner_of(value)
    return owner.to_numpy(value) if owner else np.asarray(value)
