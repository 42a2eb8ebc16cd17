"""A fault that some of the survey's failures have been traced to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Kind(Enum):
    """Each has a section in page.md, which says once what its faults share."""

    PRACTICAL = auto()  # in calls that models make
    CAST = auto()  # frequencies in a buffer that `.to(dtype)` rounds
    KEYS = auto()  # a config is read otherwise than by transformers
    UNCHECKED = auto()  # in other calls, which the kernel neither serves nor refuses
    STRIDES = auto()  # a view is stepped through by the wrong stride
    EMPTY = auto()  # a call with no tokens
    GRID = auto()  # over 65,535 blocks along y or z
    OVERFLOW = auto()  # a 32-bit offset wraps


@dataclass(frozen=True)
class Fault:
    id: str
    kind: Kind
    shown: Mapping[str, str]  # patterns for a kernel's id, and for its "case clause message"
    text: str
    evidence: str  # which does not use ropespec

    def explains(self, kernel: str, finding: Mapping[str, Any]) -> bool:
        said = " ".join(finding.get(key, "") for key in ("case", "clause", "message"))
        pairs = self.shown.items()
        return any(re.search(of, kernel) and re.search(sign, said, re.S) for of, sign in pairs)


def script(name: str) -> str:
    return f"[{name}.py](../benchmarks/survey/engines/reproducers/{name}.py)"
