"""Backends watch a kernel's calls: they say where it ran, and what it did that it must not."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field

import torch

from ropespec.conformance.finding import Violation
from ropespec.oracle.cases.case import Case


@dataclass
class Trace:
    """What the backends learn in one call of a kernel."""

    case: Case
    arguments: Mapping[str, torch.Tensor]
    ran_on: str
    violations: list[Violation] = field(default_factory=list)


class Backend:
    def prepare(self) -> None:
        """Runs before the user's code is imported."""

    def watch(self, trace: Trace) -> AbstractContextManager[object]:
        """Is entered round each call of a kernel, its backward pass included."""
        return nullcontext()


BACKENDS: list[Backend] = []


def prepare() -> None:
    for backend in BACKENDS:
        backend.prepare()


@contextmanager
def watching(trace: Trace) -> Iterator[None]:
    with ExitStack() as stack:
        for backend in BACKENDS:
            stack.enter_context(backend.watch(trace))
        yield


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
