"""What a backend is told about a call, and what it may say of it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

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
    # Faults at sizes far beyond this case's own. They are reported, and do not fail it.
    limits: list[str] = field(default_factory=list)
    # Calls the same kernel with other tensors. Nothing judges what that returns.
    call: Callable[[dict[str, torch.Tensor]], Any] | None = None


class Backend:
    def prepare(self) -> None:
        """Runs before the command line imports the user's code."""

    def watch(self, trace: Trace) -> AbstractContextManager[object]:
        """Is entered round each call of a kernel, its backward pass included."""
        return nullcontext()
