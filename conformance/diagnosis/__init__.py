"""Says why a kernel failed, by finding a mistake that reproduces its output."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ropespec.conformance.diagnosis.result import Diagnosis

if TYPE_CHECKING:
    from ropespec.conformance.finding import Finding
    from ropespec.conformance.kernel import Kernel
    from ropespec.oracle.cases.case import Case

__all__ = ["Diagnosis", "diagnose"]


def diagnose(
    kernel: "Kernel", run: Sequence[tuple["Case", "Finding"]], for_model: bool = False
) -> tuple[Diagnosis, ...]:
    """One diagnosis for each cause, the named ones first.

    Calls the kernel again on a bounded number of the cases, and never on one that crashed.
    """
    from ropespec.conformance.diagnosis.causes import Inquiry  # a run that passes never needs it

    try:
        return tuple(Inquiry(kernel, run, for_model).diagnoses())
    except Exception as error:  # the verdict does not depend on it, and must not be lost
        warnings.warn(f"the diagnosis failed, which is a bug in ropespec: {error!r}", stacklevel=2)
        return ()
