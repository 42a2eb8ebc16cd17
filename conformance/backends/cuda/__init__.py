"""CUDA source: launched through CuPy on a GPU, and emulated on the CPU where there is none."""

from collections.abc import Iterator
from contextlib import contextmanager

from ropespec.conformance.backends.base import Backend, Trace

EMULATED = "cuda-emulated"

# Not a context variable: autograd may run a backward pass on another thread.
_watched: list[Trace] = []


class CudaBackend(Backend):
    """Lets launches made by `ropespec.cuda.load` report to the call that is being checked."""

    @contextmanager
    def watch(self, trace: Trace) -> Iterator[None]:
        _watched.append(trace)
        try:
            yield
        finally:
            _watched.pop()


def current_trace() -> Trace | None:
    return _watched[-1] if _watched else None
