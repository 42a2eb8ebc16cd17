"""What one case showed. Findings hold only plain values, so they can cross between processes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.tracebacks import KernelError
from ropespec.spec.precision import PROFILES
from ropespec.spec.validation import MAX_POSITION, InputError

Status = Literal["pass", "fail", "crash", "unsupported", "known", "observed"]

# The largest error over budget, by bit length of the position and by band of pairs.
Heat = NDArray[np.float64]
OCTAVES, PAIR_BANDS = MAX_POSITION.bit_length() + 1, 32
UNTRIED = -1.0


class Unsupported(Exception):
    """Raised by a kernel to decline a case. That never counts as a pass."""


class Unavailable(Unsupported):
    """This machine cannot run some of the kernel's code, so no other case can make it pass."""


def missing_name(name: str) -> str:
    """Why a call cannot be made without a name that `import_isolated` has left out."""
    return (
        f"{name} is needed, but is a placeholder: "
        "put it in import_isolated's `given`, or its module in `also`"
    )


# Kernels that were not written for this suite say the same with Python's own error.
DECLINES = (Unsupported, NotImplementedError)


class MissingKernel(InputError):
    """A file or a kernel's name is wrong. That is bad usage, even in the middle of a call."""


@dataclass(frozen=True)
class Element:
    """One element of a result, or under the norm rule one pair, named by its first channel."""

    output: str
    index: tuple[int, ...]  # in the kernel's own layout
    position: tuple[float, ...]  # one for each axis
    pair: int | None
    got: float
    expected: float
    budget: float
    ratio: float  # the error over the budget
    slot: int | None = None  # of a cache, if that is where it lies


@dataclass(frozen=True)
class WrongShape:
    got: tuple[int, ...]
    expected: tuple[int, ...]


@dataclass(frozen=True)
class WrongDtype:
    got: str
    expected: str


@dataclass(frozen=True)
class ChangedArgument:
    name: str


@dataclass(frozen=True)
class StrayWrite:
    cache: str
    slot: int


@dataclass(frozen=True)
class NoGradient:
    pass


@dataclass(frozen=True)
class OverwrittenResult:
    pass


@dataclass(frozen=True)
class TooLarge:
    max_tokens: int  # that would be safe


# What went wrong, for code to read. Messages are for people, and may be reworded at any time.
Detail = (
    WrongShape
    | WrongDtype
    | ChangedArgument
    | StrayWrite
    | NoGradient
    | OverwrittenResult
    | TooLarge
    | KernelError
)


@dataclass(frozen=True)
class Violation:
    clause: str  # the rule that is broken
    message: str
    element: Element | None = None
    follows: tuple[str, ...] = ()  # the clauses that the expected value comes from
    detail: Detail | None = None


@dataclass(frozen=True)
class Traits:
    """What a case's call was like, for saying what has been tested."""

    scaling: str
    head_dim: int
    partial: bool
    dtype: str
    batch: int
    tokens: int  # in all rows together
    reach: int  # its largest position, plus one
    strided: tuple[str, ...]
    vast: bool  # its data spans more than 2^31 elements
    mode: str
    gradient: bool
    vast_cache: bool = False  # its KV cache spans more than 2^31 elements
    far_slots: bool = False  # a backend may follow it with a call into a vast, contiguous cache


@dataclass(frozen=True)
class Finding:
    case: str
    status: Status
    message: str = ""
    violation: Violation | None = None
    grade: str | None = None  # the tightest profile that the case meets, of those that were tried
    ratio: float = 0.0  # the largest error over budget
    elements: int = 0
    uninformative: int = 0
    ran_on: str | None = None
    heat: Heat | None = field(default=None, repr=False, compare=False)
    reproducer: str | None = None  # a script, for a case that is not in the suite
    error: KernelError | None = None  # what the kernel raised
    theorems: tuple[str, ...] = ()  # those that bear on the violation
    traits: Traits | None = None
    claims: tuple[str, ...] = ()  # of the kernel's declaration, those that the case bears on
    doubt: str | None = None  # why a pass here says too little of the kernel
    dry_run: bool = False  # a backend followed the call with the largest of its kind
    stands_for: str | None = None  # the declined case in whose place this one was run
    # On a GPU: whether it launched code that the CPU can run too; and where that was done, with
    # every access checked, or why it was not.
    interpretable: bool = False
    checked_on: str | None = None
    unchecked: str | None = None
    uncompiled: str | None = None  # why an interpreted Triton kernel could not be run from its PTX

    # The case's other failures. One of them is reported if this one is waived.
    behind: tuple["Finding", ...] = field(default=(), repr=False, compare=False)

    @classmethod
    def failure(cls, case: str, violation: Violation) -> "Finding":
        return cls(case, "fail", violation.message, violation)

    @property
    def faults(self) -> tuple["Finding", ...]:
        return (self, *self.behind) if self.failed or self.status == "known" else ()

    @property
    def detail(self) -> Detail | None:
        return self.violation.detail if self.violation else self.error

    @property
    def judged(self) -> bool:
        """A result with no elements is right whatever the kernel computes."""
        return self.failed or self.status == "known" or bool(self.elements)

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "crash")


def loosest(grades: Iterable[str | None]) -> str | None:
    """None, which stands for meeting no profile, is the loosest of all."""
    return max(grades, key=[*PROFILES, None].index, default=None)


def hottest(heats: Iterable[Heat | None]) -> Heat:
    merged = np.full((OCTAVES, PAIR_BANDS), UNTRIED)
    for heat in heats:
        if heat is not None:
            np.maximum(merged, heat, out=merged)
    return merged
