"""`ropespec.check`: runs the suite through one kernel, in this process."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ropespec.citations import with_theorems
from ropespec.conformance.report import Report
from ropespec.conformance.runner.driver import drive
from ropespec.conformance.runner.known import KnownFailures
from ropespec.conformance.runner.local import LocalSession
from ropespec.conformance.runner.options import ModelSource, RunOptions
from ropespec.conformance.targets import kernel_of


def check(
    kernel: Callable[..., Any],
    *,
    like: str | None = None,
    model: ModelSource | None = None,
    vectors: str | os.PathLike[str] | None = None,
    select: str | None = None,
    thorough: bool = False,
    device: str | None = None,
    fuzz: int = 0,
    known: str | os.PathLike[str] | None = None,
    head_dims: Sequence[int] | None = None,
    max_tokens: int | None = None,
    max_batch: int | None = None,
    max_position: int | None = None,
    converted_weights: bool | None = None,
) -> Report:
    """Check a declared kernel, or any function with a preset's signature.

    The options are those of `ropespec check`, with `select` for `-k`.
    """
    declared = head_dims, max_tokens, max_batch, max_position, converted_weights
    options = RunOptions(
        model, select, thorough, Path(vectors) if vectors else None, fuzz, *declared, device
    )
    failures = KnownFailures.read(known)
    (report,) = drive(LocalSession([kernel_of(kernel, like)], options), options, failures)
    return with_theorems(report)
