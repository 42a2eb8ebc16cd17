"""`ropespec.check`: runs the suite through one kernel, in this process."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from ropespec.conformance.plan import Request, plan_for
from ropespec.conformance.report import Report
from ropespec.conformance.runner import run_case
from ropespec.conformance.targets import kernel_of
from ropespec.spec.validation import InputError


def check(
    kernel: Callable[..., Any],
    *,
    like: str | None = None,
    model: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    select: str | None = None,
    thorough: bool = False,
) -> Report:
    """Check a declared kernel, or any function with a preset's signature.

    The options are those of `ropespec check`, with `select` for `-k`.
    """
    plan = plan_for(kernel_of(kernel, like), Request(model, select, thorough))
    if select and not plan.cases:
        raise InputError(f"no case matches {select!r}")
    return Report.of(plan, [run_case(plan.kernel, case) for case in plan.cases])
