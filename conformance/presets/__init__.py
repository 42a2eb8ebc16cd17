"""`--like`: declarations for functions that have a well-known project's signature.

A preset takes the user's function, and returns a declared kernel that calls it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import entry_points
from typing import Any

from ropespec.conformance.kernel import Kernel, command_for, declaration_of
from ropespec.conformance.presets import (
    fused,
    ggml,
    ggml_cuda,
    mlx,
    serving,
    training,
    transformers,
)
from ropespec.conformance.tracebacks import describe
from ropespec.spec.validation import InputError, one_of

Function = Callable[..., Any]

ENTRY_POINTS = "ropespec.presets"
PRESETS: dict[str, Callable[[Any], Function]] = {
    **transformers.PRESETS,
    **training.PRESETS,
    **serving.PRESETS,
    **fused.PRESETS,
    **mlx.PRESETS,
    **ggml.PRESETS,
    **ggml_cuda.PRESETS,
}


def like(preset: str, function: Function) -> Kernel:
    adapt = PRESETS.get(preset) or partial(_registered, preset)
    adapted = declaration_of(adapt(function))
    if adapted is None:
        raise InputError(f"the preset {preset} must return what @ropespec.kernel returns")
    home, name = function, getattr(function, "__name__", type(function).__name__)
    if isinstance(owner := getattr(function, "__self__", None), type):  # as `Function.apply`
        home, name = owner, f"{owner.__name__}.{name}"
    return replace(adapted, name=name, command=f"{command_for(home, name)} --like {preset}")


def _registered(preset: str, function: Function) -> object:
    entries = entry_points(group=ENTRY_POINTS)
    one_of("preset", preset, [*PRESETS, *sorted(entries.names)])
    try:
        return entries[preset].load()(function)
    except Exception as error:
        raise InputError(f"cannot use the preset {preset}: {describe(error)}") from error
