"""Stages: what a fused kernel does besides rotating. Each owns its parameters and its options."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ropespec.spec.call.parameters import CACHES, NORM_WEIGHTS
from ropespec.spec.call.scopes import scope_of
from ropespec.spec.call.stages.base import Stage
from ropespec.spec.call.stages.cache import CacheWrite
from ropespec.spec.call.stages.context import ContextParallel
from ropespec.spec.call.stages.norm import Norm
from ropespec.spec.call.stages.packing import PackedQkv
from ropespec.spec.call.stages.quantisation import Quantisation
from ropespec.spec.validation import InputError

# In the order in which they bear on a call.
STAGES: tuple[type[Stage], ...] = (ContextParallel, PackedQkv, Norm, CacheWrite, Quantisation)
STAGE_OPTIONS = tuple(option for kind in STAGES for option in kind.options())


def stages_of(parameters: frozenset[str], options: Mapping[str, Any]) -> tuple[Stage, ...]:
    """Those that a kernel's parameters and options select."""
    return tuple(_selected(parameters, options))


def _selected(parameters: frozenset[str], options: Mapping[str, Any]) -> Iterator[Stage]:
    scope = scope_of(parameters)
    for kind in STAGES:
        own = {name: options[name] for name in kind.options() if name in options}
        if scope.has_stages and kind.is_selected(parameters, own):
            yield kind(parameters, **own)
        elif own:
            name, value = next(iter(own.items()))
            need = kind.needs if scope.has_stages else "is in the apply or the rotate scope"
            raise InputError(f"{name}={value!r} is for a kernel that {need}")


def left_at_default(
    optional: Collection[str], required: Collection[str], options: Mapping[str, Any]
) -> set[str]:
    """A parameter with a default, such as `eps=1e-6`, selects no stage. It only joins one."""
    selecting = {*required, *(name for name in optional if name in NORM_WEIGHTS)}
    has_stages, idle = scope_of({*required, *optional} - {"slots", *CACHES}).has_stages, set()
    has_stages |= not selecting.isdisjoint(CACHES)
    for kind in STAGES:
        stated = any(options.get(name) is not None for name in kind.options())
        if not (stated or (has_stages and not selecting.isdisjoint(kind.parameters))):
            idle |= {name for name in optional if name in kind.parameters}
    return idle - selecting
