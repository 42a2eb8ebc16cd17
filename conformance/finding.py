"""What one case showed. Findings hold only plain values, so they can cross between processes."""

import sysconfig
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ropespec.spec.precision import PROFILES

Status = Literal["pass", "fail", "crash", "unsupported", "known", "observed"]

# The largest error over budget in each cell, by (bit length of the position, band of pairs).
Heat = dict[tuple[int, int], float]
PAIR_BANDS = 32

_NOT_USERS = [
    Path(folder).resolve()
    for folder in (
        Path(__file__).parent,
        sysconfig.get_path("stdlib"),
        sysconfig.get_path("purelib"),
    )
]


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
    reproducer: str | None = None  # a script, for a case that is not in the suite

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "crash")


def loosest(grades: Iterable[str | None]) -> str | None:
    """None, which stands for meeting no profile, is the loosest of all."""
    return max(grades, key=[*PROFILES, None].index, default=None)


def hottest(heats: Iterable[Heat]) -> Heat:
    merged: Heat = {}
    for heat in heats:
        for cell, ratio in heat.items():
            merged[cell] = max(ratio, merged.get(cell, 0.0))
    return merged


def is_users(filename: str) -> bool:
    """Whether code is the user's own: not ours, and not Python's or an installed library's."""
    path = Path(filename).resolve()
    return filename[:1] != "<" and not any(path.is_relative_to(folder) for folder in _NOT_USERS)


def describe(error: BaseException) -> str:
    """One line: the exception, and the last place in the user's own code that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = [
        f for f in frames if "site-packages" in f.filename and "ropespec" not in f.filename
    ]
    own = [frame for frame in frames if is_users(frame.filename)] or libraries
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}{': ' if text else ''}{text[:300]}{place}"
