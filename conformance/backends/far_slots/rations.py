"""Stops a call that would take gigabytes or minutes, as correct code may on a vast cache."""

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import FrameType
from typing import Any

from ropespec.conformance.backends.patching import package_of

_BYTES = 2**29
_LINES = 2**18  # of Python. Unlike seconds, they are the same on every machine.
# Following one operation takes many lines in these.
_UNCOUNTED = {"ropespec", "torch", "triton", "numpy", *sys.stdlib_module_names}


class OutOfRations(BaseException):
    """Not an `Exception`, which the kernel might catch."""


class Rations:
    def __init__(self) -> None:
        self._lines_left = _LINES
        self._usual_limits: tuple[int, int] | None = None  # while memory is capped

    @contextmanager
    def imposed(self) -> Iterator[None]:
        """Whichever library asks for more memory is refused it, on Linux."""
        tracer = sys.gettrace()
        with self._capped() if sys.platform == "linux" else nullcontext():
            sys.settrace(self._entered)
            try:
                yield
            finally:
                sys.settrace(tracer)

    def exempt(self, size: int) -> None:
        """A mapping that is about to be made, and whose pages stay untouched."""
        if self._usual_limits:
            self._allow(size + _BYTES)

    def _entered(self, frame: FrameType, event: str, argument: object) -> Any:
        return None if package_of(frame) in _UNCOUNTED else self._count

    def _count(self, frame: FrameType, event: str, argument: object) -> Any:
        self._lines_left -= 1
        if self._lines_left < 0:
            raise OutOfRations
        return self._count

    @contextmanager
    def _capped(self) -> Iterator[None]:
        import resource  # which Windows lacks

        usual = self._usual_limits = resource.getrlimit(resource.RLIMIT_DATA)
        try:
            self._allow(_BYTES)
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, usual)
            self._usual_limits = None

    def _allow(self, more: int) -> None:
        import resource

        assert self._usual_limits
        soft, hard = self._usual_limits
        limit = int(Path("/proc/self/statm").read_text().split()[5]) * mmap.PAGESIZE + more
        if soft != resource.RLIM_INFINITY:
            limit = min(limit, soft)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
