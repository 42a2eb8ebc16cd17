"""A report in each form: for the terminal, as JSON, as Markdown and as a page."""

from ropespec.conformance.report.model import KernelResult
from ropespec.conformance.report.text import summary


class Report(KernelResult):
    """What a run showed of one kernel. It prints as the summary, and is true only for a pass."""

    def __repr__(self) -> str:
        return summary(self)
