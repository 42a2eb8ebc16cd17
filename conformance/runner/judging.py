"""A case that is judged in the process that waits, while the worker goes on to the next.

The kernel sees the same calls, in the same order and the same process, as it would without this.
"""

from dataclasses import dataclass, replace

from ropespec.conformance.finding import Finding, loosest
from ropespec.conformance.harness.case import CalledCase
from ropespec.conformance.runner.session import Unfinished


@dataclass(frozen=True)
class Unjudged(Unfinished):
    called: CalledCase
    claims: tuple[str, ...]  # that the case bears on
    tightest: str  # the best grade that the kernel can still get, as far as the worker knows

    def judged(self, tightest: str | None = None) -> Finding:
        grade = loosest([self.tightest, tightest or self.tightest]) or self.tightest
        return replace(self.called.judged(grade), claims=self.claims)
