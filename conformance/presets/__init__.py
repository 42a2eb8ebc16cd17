"""`--like`: declarations for functions that have a well-known project's signature.

A preset takes the user's function, and returns a declared kernel that calls it.
"""

from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any

from ropespec.conformance.finding import describe
from ropespec.conformance.kernel import Kernel, command_for, declaration_of
from ropespec.conformance.presets import serving, training, transformers
from ropespec.spec.validation import InputError, one_of

Function = Callable[..., Any]

ENTRY_POINTS = "ropespec.presets"
PRESETS: dict[str, Callable[[Any], Function]] = {
    **transformers.PRESETS,
    **training.PRESETS,
    **serving.PRESETS,
}


def like(preset: str, function: Function) -> Kernel:
    adapted = declaration_of(PRESETS[preset](function)) if preset in PRESETS else None
    adapted = adapted or _registered(preset, function)
    name = getattr(function, "__name__", type(function).__name__)
    return replace(adapted, name=name, command=f"{command_for(function, name)} --like {preset}")


def _registered(preset: str, function: Function) -> Kernel:
    entries = entry_points(group=ENTRY_POINTS)
    one_of("preset", preset, [*PRESETS, *sorted(entries.names)])
    try:
        adapted = declaration_of(entries[preset].load()(function))
    except Exception as error:
        raise InputError(f"cannot use the preset {preset}: {describe(error)}") from error
    if adapted is None:
        raise InputError(f"the preset {preset} must return what @ropespec.kernel returns")
    return adapted
