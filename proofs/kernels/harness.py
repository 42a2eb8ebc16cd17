"""`Harness`: what the prover needs from the code that calls kernels, which it may not import."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ropespec.proofs.kernels.evidence import Suspect
from ropespec.spec.call.invocation import Invocation

# A kernel that is ready to be called with its tensors, by name.
BoundKernel = Callable[..., Any]


class Harness(Protocol):
    @property
    def declines(self) -> type[Exception]: ...

    def bind(self, invocation: Invocation[Any]) -> BoundKernel: ...

    def surroundings(self) -> AbstractContextManager[object]:
        """Is entered round each call of a wrapper that was written for a GPU."""

    def confirm(self, suspect: Suspect) -> tuple[Suspect, str] | None:
        """The call that was really made and what went wrong in it, if anything did."""

    def disagreement(self, invocation: Invocation[Any]) -> str | None:
        """What goes wrong in a real call of an invocation that is about to be called proved."""
