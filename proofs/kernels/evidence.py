"""What a method gathers on its way to a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ropespec.proofs.kernels.queries import Query
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.strides import Strides

OBLIGATIONS = {
    "result": "each result has its data's shape and dtype",
    "inputs": "no argument is changed, unless it is data and `inplace` is declared",
    "grid": "every launch is within CUDA's limits",
    "hints": "every promise to the compiler, such as `tl.multiple_of`, is true",
    "overflow": "no integer that an access or a value depends on overflows",
    "bounds": "every access is to an element of its tensor",
    "disjoint": "no element is written twice, or read in a race with a write",
    "covered": "every element of the result that must change is written",
    "values": "what is computed equals the specification's result, over the reals",
    "gradient": "the gradient is the transposed rotation, over the reals",
}


class Declined(Exception):
    """The kernel said that it does not serve this call."""


@dataclass(frozen=True)
class Suspect:
    """A possible counterexample. It counts only once a replay confirms it."""

    obligation: str
    invocation: Invocation[Any]
    sizes: Mapping[str, int]
    what: str
    line: str = ""
    # Elements of positions, offsets and cu_seqlens that it depends on.
    indices: Mapping[tuple[str, tuple[int, ...]], int] = field(default_factory=dict)
    tuning: int | None = None  # which of an autotuner's configs
    answers: Mapping[str, str] = field(default_factory=dict)  # to what the kernel asked


@dataclass
class Evidence:
    """An obligation is unknown until it is discharged for each invocation that is covered.

    To discharge it is to examine it in full. It then holds unless a suspect or a doubt names it.
    """

    suspects: list[Suspect] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)
    assumptions: dict[str, None] = field(default_factory=dict)
    declined: dict[str, None] = field(default_factory=dict)
    # Each invocation that the kernel serves, and the obligations that were discharged for it.
    covered: dict[Invocation[Any], set[str]] = field(default_factory=dict)
    # What the kernel asked of its surroundings, and the answers for which it was proved.
    asked: dict[str, dict[str, None]] = field(default_factory=dict)
    queries: dict[Query, str] = field(default_factory=dict)  # and the obligation that asked
    launched: bool = False  # whether any call launched a kernel
    # Of the constants in a computed table, the farthest from the specification's, relatively.
    deviation: float = 0.0
    # Why eager code that is proved at its shapes is not proved for all sizes.
    only_at_shapes: str = ""
    # Why a cache write is proved only for the listed slot mappings, or with the listed padding.
    only_listed_slots: str = ""
    only_listed_padding: str = ""
    keeps_state: bool = False  # so that a later attempt would not start as the first did
    positions: str = ""  # those that are covered, where the table is computed
    sources: set[str] = field(default_factory=set)
    # By obligation and strides, the limits within which it holds despite its suspects.
    safe: dict[tuple[str, Strides], dict[str, int]] = field(default_factory=dict)

    def doubt(self, reason: str, *obligations: str) -> None:
        """With no obligation named, all are in doubt."""
        for name in obligations or OBLIGATIONS:
            self.doubts.setdefault(name, reason)
