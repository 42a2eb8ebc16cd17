"""Replaces builtins where the user's code calls them, and nowhere else.

Python looks in a module's globals before the builtins. A stand-in lies there for the one
instruction that loads it, so `type(n) is int` still means what it did.
"""

import dis
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any


class Shadows:
    def __init__(self, stand_ins: Mapping[str, Callable[..., Any]]) -> None:
        self._stand_ins = stand_ins
        self._placed: tuple[dict[str, Any], str] | None = None

    def watch(self, frame: FrameType) -> None:
        frame.f_trace_opcodes = not self._stand_ins.keys().isdisjoint(frame.f_code.co_names)

    def before_instruction(self, frame: FrameType) -> None:
        if self._placed:
            scope, name = self._placed
            del scope[name]
            self._placed = None
        called = _called_globals(frame.f_code).get(frame.f_lasti, "")
        if called in self._stand_ins and called not in frame.f_globals:
            frame.f_globals[called] = self._stand_ins[called]
            self._placed = frame.f_globals, called


@lru_cache(maxsize=1024)
def _called_globals(code: CodeType) -> dict[int, str]:
    """By the offset of each load. The lowest bit of its argument says that a call is to come."""
    steps = list(dis.get_instructions(code))
    return {
        step.offset: step.argval
        for step, after in zip(steps, steps[1:], strict=False)  # noqa: RUF007
        if step.opname == "LOAD_GLOBAL" and (step.arg or 0) & 1 and after.opname != "LOAD_ATTR"
    }
