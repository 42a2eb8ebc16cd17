"""Finds the options that go with a convention, each by running the suite's cases for it.

What the suite asks by default is given up only where the subject raises, since wrong numbers are
a failure. Strides are the exception: `contiguous` is a contract that many kernels leave unchecked.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from ropespec.conformance.detect.adapter import Adapter, Options
from ropespec.conformance.detect.bench import Bench, Setup
from ropespec.conformance.detect.candidates import LENIENT
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import plan_for
from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Conditions
from ropespec.oracle.scopes import rules_for
from ropespec.spec.call.strides import views_of
from ropespec.spec.rope import CONVENTIONS
from ropespec.spec.scalings import SCALINGS

Answer = Literal["pass", "fail", "crash", "untried"]
_WORDS = {"fail": "gives wrong results", "crash": "raises", "untried": "declines"}


def _ordinary(case: Case) -> bool:
    return case.probe.conditions == Conditions() and case.probe.name == "prefill"


def _plain(case: Case) -> bool:
    return case.probe.name in ("prefill", "edges", "gaps")


def _strided(case: Case) -> bool:
    return case.probe.conditions.strides in views_of(case.signature.layout)


def _strided_in(name: str, case: Case) -> bool:
    return case.probe.conditions.is_strided(name) and 1 < case.probe.tokens < 100


@dataclass
class CapabilitySearch:
    bench: Bench
    adapter: Adapter
    options: Options
    dtype: str  # one that it is known to take
    notes: list[str] = field(default_factory=list)

    def settle(self) -> None:
        signature = self.adapter.kernel(self.options).signature
        if self._try(_plain) in ("fail", "crash"):  # then every trial would, for the same reason
            self._overwriting(_ordinary)
            return
        if signature.data:
            self._strides()
            self._dtypes(given_table=signature.takes("cos", "cos_sin"))
            self._gradients()
        if self._try(lambda case: not case.probe.tokens) == "crash":
            self._claim("It raises on a call with no tokens.", empty=False)
        if "model" not in self.options:
            self._partial()
            # No scaling is defined over ladders of their own, nor with xPos or ALiBi.
            plain = not (self.options.get("xpos") or self.options.get("alibi"))
            one_ladder = (self.options.get("axes") or "mrope").startswith("mrope")
            if signature.scope.computes_table and plain and one_ladder:
                self._scalings()
        if signature.shared_table:
            self.notes.append("All batch rows must have the same positions.")

    def _try(self, wanted: Callable[[Case], bool], most: int = 4, **changes: object) -> Answer:
        options = LENIENT | self.options | {"dtypes": (self.dtype,)} | changes
        plan = plan_for(self.adapter.kernel(options), RunOptions())
        answer: Answer = "untried"
        for case in [case for case in plan.cases if wanted(case) and not case.before][:most]:
            status = self.bench.status(Setup.of(self.adapter, options), case)
            if status in ("fail", "crash"):
                return "fail" if status == "fail" else "crash"
            answer = "pass" if status == "pass" else answer
        return answer

    def _claim(self, note: str | None = None, **options: object) -> None:
        self.options = self.options | options
        self.notes += [note] if note else []

    def _strides(self) -> None:
        answer = self._try(_strided)
        if answer in ("fail", "crash"):
            self._claim(f"It {_WORDS[answer]} for strided data.", contiguous=True)
        else:
            self._strided_tables()
        # Some kernels overwrite their data or a copy of it, according to its strides.
        self._overwriting(_ordinary, _strided)

    def _strided_tables(self) -> None:
        """And positions. Each is tried while it alone is strided."""
        signature = self.adapter.kernel(self.options).signature
        dense = []
        for name in (name for name in signature.tensors if name not in signature.data):
            together = {"cos", "sin"} if name in ("cos", "sin") else {name}
            others = tuple(other for other in signature.tensors if other not in together)
            wanted = partial(_strided_in, name)
            if self._try(wanted, contiguous=others) in ("fail", "crash"):
                dense.append(name)
        if dense:
            note = f"It gives wrong results for strides in {', '.join(dense)}."
            self._claim(note, contiguous=tuple(dense))

    def _overwriting(self, *selections: Callable[[Case], bool]) -> None:
        self._claim(
            inplace=any(
                self._try(wanted, inplace=False) in ("fail", "crash")
                and self._try(wanted) == "pass"
                for wanted in selections
            )
        )

    def _dtypes(self, given_table: bool) -> None:
        usual = dict.fromkeys(self.options.get("dtypes", (*Capabilities().dtypes, self.dtype)))

        def answers(**changes: object) -> dict[str, Answer]:
            return {name: self._try(_ordinary, 1, dtypes=(name,), **changes) for name in usual}

        found = answers()
        if given_table and set(found.values()) != {"pass"}:
            wide = answers(table_dtype="float32")
            if list(wide.values()).count("pass") > list(found.values()).count("pass"):
                found = wide
                self._claim(table_dtype="float32")
        if refused := [name for name in usual if found[name] == "crash" and name != self.dtype]:
            self.notes.append(f"It raises for {' and '.join(refused)}.")
        self._claim(dtypes=tuple(name for name in usual if name not in refused))

    def _gradients(self) -> None:
        kernel = self.adapter.kernel(self.options)
        if rules_for(kernel.signature).checks_gradients and kernel.framework.has_gradients:
            answer = self._try(lambda case: bool(case.probe.conditions.gradient), backward=True)
            wrong = "Gradients are not claimed: they are missing or wrong."
            self._claim(wrong if answer == "fail" else None, backward=answer == "pass")

    def _partial(self) -> None:
        def is_partial(case: Case) -> bool:
            return _ordinary(case) and case.rope.rotary_dim < case.rope.head_dim

        answers = {w: self._try(is_partial, partial=True, window=w) for w in CONVENTIONS["window"]}
        if windows := [window for window, answer in answers.items() if answer == "pass"]:
            self._claim(partial=True, window=windows[0])
        elif "fail" in answers.values():
            self.notes.append("Partial rotary is not claimed: it gives wrong results.")

    def _scalings(self) -> None:
        answers = {name: dict(self._dialects(name)) for name in SCALINGS if name != "default"}
        passed = {
            dialect: [name for name, each in answers.items() if each[dialect] == "pass"]
            for dialect in CONVENTIONS["dialect"]
        }
        best = max(passed, key=lambda dialect: len(passed[dialect]))
        self._claim(scalings=("default", *passed[best]), dialect=best)
        alike = [d for d in passed if d != best and passed[d] == passed[best]]
        if alike and any(SCALINGS[name].dialects for name in passed[best]):
            self.notes.append(f"On these scalings {best} cannot be told from {', '.join(alike)}.")
        if wrong := [name for name, each in answers.items() if each[best] == "fail"]:
            self.notes.append(
                f"Not claimed, since it ignores them or gets them wrong: {', '.join(wrong)}."
            )

    def _dialects(self, scaling: str) -> Iterator[tuple[str, Answer]]:
        def wanted(case: Case) -> bool:
            return _plain(case) or case.probe.name.startswith("length-")

        known: dict[object, Answer] = {}
        for dialect in CONVENTIONS["dialect"]:
            clauses = tuple(c.id for c in SCALINGS[scaling].dialects.get(dialect, ()))
            if clauses not in known:
                known[clauses] = self._try(wanted, 100, scalings=(scaling,), dialect=dialect)
            yield dialect, known[clauses]
