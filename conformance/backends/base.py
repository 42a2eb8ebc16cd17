"""What a backend is told about a call, and what it may say of it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ropespec.conformance.finding import Unsupported, Violation
from ropespec.oracle.cases.case import Case
from ropespec.spec.call.invocation import Sizes


@dataclass
class Trace:
    """What the backends learn in one call of a kernel."""

    case: Case
    arguments: Mapping[str, Any]  # arrays of the kernel's framework
    ran_on: str
    # Calls the same kernel with other arrays. Nothing judges what that returns.
    call: Callable[[Mapping[str, Any]], Any] | None = None
    sizes: Sizes[int] = Sizes(1, 1, 1, 1)  # noqa: RUF009 (it is frozen)
    judged: bool = True  # or else the call only asks whether the kernel accepts it
    may_name_a_gpu: bool = True  # or else earlier calls like this one have shown that it does not
    violations: list[Violation] = field(default_factory=list)
    # Faults at sizes far beyond this case's own. They are reported, and do not fail it.
    limits: list[str] = field(default_factory=list)
    dry_run: bool = False  # whether the call was followed by the largest of its kind
    interpretable: bool = False  # on a GPU, it launched code that a backend can run on the CPU
    # A launch that could not be run. The case is declined even if the kernel catches that.
    declined: Unsupported | None = None
    doubt: str = ""  # why the verdict is undecided, even if this call's values are right
    circumstance: str = ""  # what the kernel was told in this call, which a failure then mentions


class Backend:
    frameworks: ClassVar[tuple[str, ...]] = ("torch",)  # those whose kernels it watches

    def prepare(self) -> None:
        """Runs before the command line imports the user's code."""

    def watch(self, trace: Trace) -> AbstractContextManager[object]:
        """Is entered round each call of a kernel, its backward pass included."""
        return nullcontext()
