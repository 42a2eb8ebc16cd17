"""Checks the functions that apply a table, through the adapters that `detect` writes."""

from dataclasses import dataclass, field, replace
from importlib import import_module

from ropespec import Rope
from ropespec.conformance.detect import Identity, identify
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import plan_for
from survey.rows import Result, Row
from survey.sources import Source

# What a config decides. The layout and the table's form are in no config.
_STATED = ("pairing", "direction", "output")
SETTINGS = ("d128", "d6", "d64-r16")


@dataclass
class FunctionSurvey:
    ropes: dict[str, list[Rope]]  # by model folder
    _checked: dict[str, tuple[Row, dict[str, str]]] = field(default_factory=dict)  # by code

    def row(self, source: Source) -> Row:
        if source.code not in self._checked:
            self._checked[source.code] = _check(source)
        row, detected = self._checked[source.code]
        row = replace(row, source=source)
        stated = [
            {n: getattr(rope, n) for n in _STATED} for rope in self.ropes.get(source.model, [])
        ]
        if detected in stated:
            return replace(row, origin="config")
        if not stated or not detected:
            return row
        if hasattr(import_module(source.module), f"{source.name}_interleave"):
            return replace(row, remark="its config describes the `_interleave` function beside it")
        words = ", ".join(value for name, value in stated[0].items() if value != detected[name])
        return replace(row, remark=f"but its config says {words}")


def _check(source: Source) -> tuple[Row, dict[str, str]]:
    found = identify(source.load(), source.name)
    if not isinstance(found, Identity):
        return Row(source, remark=found.reason), {}
    # detect would excuse a function that raises on zero tokens. Here that is a finding.
    plan = plan_for(found.adapter.kernel(found.options | {"empty": True}), RunOptions())
    results = tuple(
        Result(case, plan.run(case), plan.run) for case in plan.cases if case.setting in SETTINGS
    )
    words = [
        name if value is True else value
        for name, value in found.options.items()
        if name not in ("backward", "empty") and isinstance(value, str | bool)
    ]
    detected = {name: found.convention[name] for name in _STATED}
    return Row(source, "detected", ", ".join(words), results), detected
