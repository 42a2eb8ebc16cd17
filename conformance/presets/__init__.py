"""`--like`: declarations for functions that have a well-known project's signature."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ropespec.conformance.kernel import Kernel, command_for, declare
from ropespec.spec.validation import one_of

Function = Callable[..., Any]
Preset = Callable[[Function], Kernel]


def _hf_llama(function: Function) -> Kernel:
    def adapted(q: Any, k: Any, cos: Any, sin: Any) -> Any:
        return function(q, k, cos, sin)

    return declare(adapted, layout="bhsd", pairing="half", table="tiled")


PRESETS: dict[str, Preset] = {"hf-llama": _hf_llama}


def like(preset: str, function: Function) -> Kernel:
    adapted = PRESETS[one_of("preset", preset, PRESETS)](function)
    name = getattr(function, "__name__", type(function).__name__)
    return replace(adapted, name=name, command=f"{command_for(function, name)} --like {preset}")
