"""Triton kernels: run as they are on a GPU, and interpreted, with every access checked, without."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from ropespec.conformance.backends.base import Backend, Trace
from ropespec.oracle.cases.conditions import Mode


class TritonBackend(Backend):
    """Triton is touched only during a call, and only once the user's own code has imported it."""

    @contextmanager
    def watch(self, trace: Trace) -> Iterator[None]:
        with ExitStack() as stack:

            def route(midway: bool) -> None:
                from ropespec.conformance.backends.triton.routing import routed

                stack.enter_context(routed(trace, midway))

            if "triton" in sys.modules:
                route(midway=False)
            elif trace.case.probe.conditions.mode != Mode.COMPILED:  # torch then imports it anyway
                finder = _AfterImport(lambda: route(midway=True))
                sys.meta_path.insert(0, finder)
                stack.callback(sys.meta_path.remove, finder)
            yield


class _AfterImport:
    """For a kernel that imports Triton inside its first call."""

    def __init__(self, then: Callable[[], None]) -> None:
        self._then = then

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "triton" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self._then()

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
