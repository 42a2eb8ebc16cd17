"""Backends watch a kernel's calls: they say where it ran, and what it did that it must not."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from importlib.metadata import entry_points

from ropespec.conformance.backends.base import Backend, Trace
from ropespec.conformance.backends.cuda import CudaBackend
from ropespec.conformance.backends.triton import TritonBackend
from ropespec.conformance.frameworks import NAMES
from ropespec.conformance.tracebacks import describe
from ropespec.oracle.cases.conditions import Mode
from ropespec.spec.validation import InputError

__all__ = ["Backend", "Trace", "installed", "prepare", "watching", "without_a_gpu"]

ENTRY_POINTS = "ropespec.backends"


@contextmanager
def without_a_gpu(every_operation: bool = True) -> Iterator[None]:
    """Code that manages a GPU, or places tensors on one, runs on the CPU."""
    from ropespec.conformance.backends.stand_ins import staying_on_cpu  # which are torch code
    from ropespec.conformance.backends.triton.shims import imitating_cuda

    with imitating_cuda(), staying_on_cpu(every_operation):
        yield


class _StandIns(Backend):
    def watch(self, trace: Trace) -> AbstractContextManager[object]:
        compiled = trace.case.probe.conditions.mode == Mode.COMPILED
        on_cpu = trace.ran_on == "cpu" and not compiled
        return without_a_gpu(trace.may_name_a_gpu) if on_cpu else nullcontext()


class _Eager(Backend):
    frameworks = NAMES

    @contextmanager
    def watch(self, trace: Trace) -> Iterator[None]:
        device = trace.ran_on
        yield
        # A backend that can run what the kernel launches makes a dry run of its own.
        is_eager = trace.ran_on == device and not trace.interpretable
        plan = trace.case.probe.dry_run
        if plan and plan.cache_elements and is_eager and not trace.violations:
            from ropespec.conformance.backends.far_slots import far_slots

            far_slots(trace, plan)


@cache
def installed() -> tuple[Backend, ...]:
    """Ours, and then those that other packages register."""
    backends = [_StandIns(), _Eager(), TritonBackend(), CudaBackend()]
    for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name):
        try:
            backend = entry.load()()
        except Exception as error:
            raise InputError(f"cannot load the backend {entry.name}: {describe(error)}") from error
        if not isinstance(backend, Backend):
            raise InputError(f"the backend {entry.name} is not a subclass of Backend")
        backends.append(backend)
    return tuple(backends)


def prepare() -> None:
    for backend in installed():
        backend.prepare()


@contextmanager
def watching(trace: Trace, framework: str) -> Iterator[None]:
    with ExitStack() as stack:
        for backend in installed():
            if framework in backend.frameworks:
                stack.enter_context(backend.watch(trace))
        yield
