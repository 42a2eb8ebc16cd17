"""`ropespec.check`: runs the suite through one kernel, in this process."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ropespec.conformance.report import Report
from ropespec.conformance.running.drive import drive
from ropespec.conformance.running.known import KnownFailures
from ropespec.conformance.running.request import ModelSource, Request
from ropespec.conformance.running.session import LocalSession
from ropespec.conformance.targets import kernel_of


def check(
    kernel: Callable[..., Any],
    *,
    like: str | None = None,
    model: ModelSource | None = None,
    vectors: str | os.PathLike[str] | None = None,
    select: str | None = None,
    thorough: bool = False,
    fuzz: int = 0,
    known: str | os.PathLike[str] | None = None,
) -> Report:
    """Check a declared kernel, or any function with a preset's signature.

    The options are those of `ropespec check`, with `select` for `-k`.
    """
    request = Request(model, select, thorough, Path(vectors) if vectors else None, fuzz)
    failures = KnownFailures.read(known)
    (report,) = drive(LocalSession([kernel_of(kernel, like)], request), request, failures)
    return report
