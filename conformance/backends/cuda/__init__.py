"""CUDA source: launched through CuPy on a GPU, and emulated on the CPU where there is none."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from ropespec.conformance.backends.base import Backend, Trace
from ropespec.conformance.backends.cuda.host.call import HostCall
from ropespec.conformance.backends.launch_sample import LaunchSample
from ropespec.conformance.finding import Violation

if TYPE_CHECKING:  # a NumPy kernel's run never loads torch
    from ropespec.conformance.backends.ptx import Geometry, PtxModule, TensorView

EMULATED = "cuda-emulated"


class Follower(Protocol):
    """A proof's. It does all the work on the device's memory, in place of the backend."""

    def execute(
        self,
        module: "PtxModule",
        name: str,
        geometry: "Geometry",
        parameters: Sequence[bytes],
        buffers: Sequence["TensorView"],
    ) -> list[Violation]: ...

    def copy(self, to: int, source: int | bytes, count: int) -> None:
        """As `ctypes.memmove`."""


@dataclass(frozen=True)
class Watch:
    """Launches add to `violations`."""

    trace: Trace
    violations: list[Violation]
    sample: LaunchSample | None = None
    host: HostCall = field(default_factory=HostCall)
    follower: Follower | None = None

    def sample_for(self, addresses: Iterable[int]) -> LaunchSample | None:
        """Of a launch that is handed these."""
        return self.sample if self.sample and any(map(self.sample.covers, addresses)) else None


# Not a context variable: autograd may run a backward pass on another thread.
_watches: list[Watch] = []


class CudaBackend(Backend):
    """Lets launches made by `ropespec.cuda` report to the call that is being checked."""

    @contextmanager
    def watch(self, trace: Trace) -> Iterator[None]:
        watch = Watch(trace, trace.violations)
        with watching(watch), watch.host.explaining():
            yield
        if trace.ran_on == EMULATED:
            from ropespec.conformance.backends.dry_run import dry_run

            dry_run(trace, lambda sample: watching(Watch(trace, [], sample)), notes_reach=True)


@contextmanager
def watching(watch: Watch) -> Iterator[list[Violation]]:
    _watches.append(watch)
    try:
        yield watch.violations
    finally:
        _watches.pop()


def current_watch() -> Watch | None:
    return _watches[-1] if _watches else None


def current_follower() -> Follower | None:
    return _watches[-1].follower if _watches else None
