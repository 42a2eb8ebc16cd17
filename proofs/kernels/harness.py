"""`Harness`: what the prover needs from the code that calls kernels, which it may not import."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ropespec.proofs.kernels.evidence import Suspect
from ropespec.spec.call.invocation import Invocation

# A kernel that is ready to be called with its tensors, by name.
BoundKernel = Callable[..., Any]


class Harness(Protocol):
    @property
    def declines(self) -> type[Exception]: ...

    @property
    def device(self) -> str | None:
        """The only kind of device that the kernel runs on, if it declares one."""

    @property
    def max_position(self) -> int:
        """Where the kernel computes its table, every position is from 0 to below this."""

    def bind(self, invocation: Invocation[Any]) -> BoundKernel: ...

    def stand_ins(self, for_all_sizes: bool) -> Sequence[Invocation[Any]]:
        """For a kernel that declines some invocations, the nearest ones that it accepts."""

    def confirm(self, suspect: Suspect) -> tuple[Suspect, str] | None:
        """The call that was really made and what went wrong in it, if anything did."""

    def disagreement(self, invocation: Invocation[Any]) -> str | None:
        """What goes wrong in a real call of an invocation that is about to be called proved."""
