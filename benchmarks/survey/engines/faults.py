"""The faults that the survey's failures have been traced to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any


class Impact(Enum):
    PRACTICAL = "In calls that models make"
    UNCHECKED = "In unusual calls, which the kernel neither serves nor refuses"
    HUGE = "Only at very large sizes"


@dataclass(frozen=True)
class Fault:
    id: str
    impact: Impact
    shown: Mapping[str, str]  # patterns for a kernel's id, and for its "case clause message"
    text: str
    evidence: str  # which does not use ropespec

    def explains(self, kernel: str, finding: Mapping[str, Any]) -> bool:
        said = " ".join(finding.get(key, "") for key in ("case", "clause", "message"))
        pairs = self.shown.items()
        return any(re.search(of, kernel) and re.search(sign, said, re.S) for of, sign in pairs)


FAULTS = ()
