"""What one case showed. Findings hold only plain values, so they can cross between processes."""

import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Status = Literal["pass", "fail", "crash", "unsupported", "known", "observed"]

# The largest error over budget in each cell, by (bit length of the position, band of pairs).
Heat = dict[tuple[int, int], float]
PAIR_BANDS = 32

_OUR_CODE = Path(__file__).resolve().parent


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


@dataclass(frozen=True)
class Violation:
    clause: str  # the rule that is broken
    message: str
    element: Element | None = None
    follows: tuple[str, ...] = ()  # the clauses that the expected value comes from


@dataclass(frozen=True)
class Finding:
    case: str
    status: Status
    message: str = ""
    violation: Violation | None = None
    grade: str | None = None  # the tightest profile that the case meets
    ratio: float = 0.0  # the largest error over budget
    elements: int = 0
    uninformative: int = 0
    ran_on: str | None = None
    heat: Heat = field(default_factory=dict, repr=False)

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "crash")


def describe(error: BaseException) -> str:
    """One line: the exception, and the last place in the user's own code that it passed."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not Path(frame.filename).resolve().is_relative_to(_OUR_CODE) and frame.filename[0] != "<"
    ]
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}{': ' if text else ''}{text[:300]}{place}"
