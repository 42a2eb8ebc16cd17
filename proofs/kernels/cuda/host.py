"""`CudaHost`: what a proof needs from the executor and the runtime, which it may not import."""

from collections.abc import Container, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from ropespec.proofs.kernels.cuda.device import DeviceMemory
from ropespec.proofs.kernels.isolation import Isolation
from ropespec.spec.call.invocation import Invocation


@dataclass
class Launches:
    """Those of one call."""

    card: str  # that the launcher is told of
    device: DeviceMemory
    isolation: Isolation
    count: int = 0
    faults: list[tuple[str, str]] = field(default_factory=list)  # an obligation, and its breach
    asked_of_card: bool = False  # whether the launcher asked for something in which cards differ
    sources: set[str] = field(default_factory=set)


class CudaHost(Protocol):
    @property
    def cards(self) -> Sequence[str]:
        """The first is a real one."""

    @property
    def compiler(self) -> str:
        """With its version."""

    @property
    def operators(self) -> Container[str]:
        """Those that extensions have given to torch."""

    @property
    def modules(self) -> Sequence[str]:
        """The names of the extensions that are Python modules."""

    def launches(self) -> bool | None:
        """Whether a real call of the kernel launches CUDA code, if that call shows it."""

    def invocations(self, stand_ins: bool) -> Sequence[Invocation[int]]: ...

    def following(
        self, invocation: Invocation[int], tensors: Mapping[str, Any], launches: Launches
    ) -> AbstractContextManager[object]:
        """Within it, each launch is executed for all inputs, and reports to `launches`."""
