"""`Detection`: what was found, as text and as JSON."""

from dataclasses import dataclass, field
from typing import Any

from ropespec.conformance.detect.adapter import Options
from ropespec.conformance.detect.subject import Setting
from ropespec.conformance.report import Report
from ropespec.conformance.report.text import summary
from ropespec.conformance.report.wording import standing, tally
from ropespec.spec.validation import printable


@dataclass(frozen=True)
class Detection:
    name: str
    verdict: str  # pass, fail or undecided
    reason: str
    confirmed: bool = False  # the judge accepted `convention`
    convention: Options = field(default_factory=dict)
    parameters: Options | None = None  # in config.json's spelling, where they are hard-coded
    options: Options | None = None
    source: str | None = None
    notes: tuple[str, ...] = ()
    report: Report | None = None  # of the whole suite, on `source`
    flags: Setting = field(default_factory=dict)
    answered: bool = True  # some call gave a result
    counts: bool = True  # towards the exit status

    @property
    def setting(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.flags.items())

    def __str__(self) -> str:
        title = f"{self.name}({self.setting})" if self.flags else self.name
        lines = [f"{title}: {self.reason}"]
        facts = self.convention | (self.parameters or {})
        width = max(map(len, facts), default=0)
        lines += [f"  {name:<{width}}  {_shown(value)}" for name, value in facts.items()]
        lines += ["", *self.notes] if self.notes else []
        if self.source:
            where = "on it" if self.source.startswith("@") else "in a file that has or imports it"
            lines += ["", f"Put this {where}:", "", *self.source.splitlines()]
        lines = list(map(printable, lines))
        if self.report is not None and self.report.verdict == "fail":
            lines += ["", "With that, the suite fails:", "", summary(self.report)]
        elif self.report is not None:
            lines += ["", f"With that: {tally(self.report)}; {standing(self.report)}."]
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        report = self.report
        return {
            "name": self.name,
            "flags": dict(self.flags),
            "verdict": self.verdict,
            "reason": self.reason,
            "confirmed": self.confirmed,
            "convention": self.convention,
            "parameters": self.parameters,
            "options": self.options,
            "declaration": self.source,
            "notes": list(self.notes),
            "grade": None if report is None else report.grade,
            "failures": [] if report is None else [finding.case for finding in report.failures],
        }


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(each)}" for name, each in value.items())
    if isinstance(value, list):
        return f"[{len(value)} values]" if len(value) > 4 else str(value)
    if isinstance(value, tuple):
        return ", ".join(value)
    return f"{value:.9g}" if isinstance(value, float) else str(value)
