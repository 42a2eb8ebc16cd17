"""Judges one case in the process that waits, while the worker calls the kernel for the next.

The kernel sees the same calls, in the same order and the same process, as it would without this.
"""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from ropespec.conformance.finding import Finding, loosest
from ropespec.conformance.harness.case import CalledCase
from ropespec.conformance.interim import Unfinished
from ropespec.spec.precision import TIGHTEST

# The most cases whose results wait in memory.
_BACKLOG = 64


@dataclass(frozen=True)
class Unjudged(Unfinished):
    called: CalledCase
    claims: tuple[str, ...]  # that the case bears on
    tightest: str  # the best grade that the kernel can still get

    def judged(self, tightest: str = TIGHTEST) -> Finding:
        grade = loosest([self.tightest, tightest]) or tightest
        return replace(self.called.judged(grade), claims=self.claims)


class BackgroundJudge:
    """For one kernel. A context manager."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._waiting = deque[Future[Finding]]()
        self._best_grade = TIGHTEST

    def __enter__(self) -> "BackgroundJudge":
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)

    def submit(self, unjudged: Unjudged) -> Future[Finding]:
        if len(self._waiting) == _BACKLOG:
            self._waiting.popleft().result()
        self._waiting.append(self._thread.submit(self._judge, unjudged))
        return self._waiting[-1]

    def _judge(self, unjudged: Unjudged) -> Finding:
        finding = unjudged.judged(self._best_grade)
        if finding.status == "pass" and finding.elements:
            self._best_grade = finding.grade or self._best_grade
        return finding
