"""Sticky errors: after an illegal access or a failed assertion, every CUDA call in a process fails.

Only a new process gets a new context, so the call that is to blame must be told from those after.
"""

import re
from dataclasses import dataclass

from ropespec.conformance.finding import Finding
from ropespec.conformance.frameworks.base import Framework
from ropespec.conformance.runner.session import ContextLostError

# In the words of CUDA itself, for a kernel whose context the framework does not know of.
_STICKY = re.compile(
    r"CUDA.*(illegal memory access|illegal instruction|misaligned address|device-side assert"
    r"|unspecified launch failure)",
    re.IGNORECASE,
)


@dataclass
class StickyErrors:
    """Watches the calls that one process makes."""

    _suspect: bool = False  # the context may be unusable already

    def before_call(self, framework: Framework) -> None:
        self._suspect = self._suspect or framework.is_poisoned()

    def provoked(self) -> None:
        """A call raised on input that was invalid on purpose. The harm may show only later."""
        self._suspect = True

    def after_case(self, framework: Framework, finding: Finding) -> None:
        if finding.status == "unsupported":  # a CUDA error may have been taken for a decline
            self.after_error(framework, finding.doubt or finding.message)
        elif finding.error and finding.failed:
            self.after_error(framework, f"raised {finding.error}")
        elif finding.error:
            self.provoked()

    def after_error(self, framework: Framework, error: str) -> None:
        """Raises if the context is lost."""
        blamed = not self._suspect
        sticky = bool(_STICKY.search(error)) or framework.is_poisoned()
        self._suspect = self._suspect or sticky
        if sticky and blamed:
            raise ContextLostError(f"{error}, and left the CUDA context unusable", True)
        if sticky:
            raise ContextLostError("an earlier error has left the CUDA context unusable", False)
