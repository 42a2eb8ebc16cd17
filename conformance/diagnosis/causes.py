"""Sorts a run's failures by cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ropespec.conformance.diagnosis import pattern, sampling
from ropespec.conformance.diagnosis.catalogue.dialects import spelt_out
from ropespec.conformance.diagnosis.context import CallContext, Earlier, context_of
from ropespec.conformance.diagnosis.fused import FusedSimulation
from ropespec.conformance.diagnosis.measure import measured
from ropespec.conformance.diagnosis.mistake import Mistake
from ropespec.conformance.diagnosis.observation import Explanation, Observation
from ropespec.conformance.diagnosis.result import Diagnosis
from ropespec.conformance.diagnosis.rules import Name, error_of, named_by_rule
from ropespec.conformance.diagnosis.search import Cause, CauseSearch
from ropespec.conformance.diagnosis.simulation import Crash, Simulation
from ropespec.conformance.finding import Finding, StrayWrite, WrongShape
from ropespec.conformance.kernel import Kernel
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.cases.tokens import tokens_of
from ropespec.oracle.suite.models import OF_WEIGHTS
from ropespec.oracle.vector import vector_of

# The most cases that are run again: failing ones and passing ones to search by, then failing ones
# whose like have more than one cause, and then any that may separate two rivals.
_SAMPLE = 80
_DOUBTFUL = 48
_SEPARATING = 40
_LARGE = 2
# Mistakes are not simulated on a call with more elements than this.
_MOST_ELEMENTS = 2**21

Blame = frozenset[Mistake]  # empty where nothing reproduces a case


@dataclass
class Inquiry:
    kernel: Kernel
    run: Sequence[tuple[Case, Finding]]
    for_model: bool = False  # the cases have one model's parameters, which no declaration changes
    _observations: dict[str, Observation] = field(default_factory=dict)
    _processes: dict[int, list[Earlier]] = field(default_factory=dict)

    def diagnoses(self) -> Iterator[Diagnosis]:
        left = {case.id: case for case, finding in self.run if finding.failed}
        named: list[tuple[Name, list[Case]]] = list(named_by_rule(self.run))
        for _, cases in named:
            for case in cases:
                del left[case.id]
        search = self._search([case for case in left.values() if self._has_values(case)])
        causes = search.causes()
        blame = self._blame(search, list(left.values()))
        for cause in causes:
            cases = [case for case in left.values() if cause.mistake in blame[case.id]]
            named.append((self._name(cause, cases), cases))
        yield from _merged(named)

        certain = {cause.mistake for cause in causes}
        rest = [case for case in left.values() if not blame[case.id] or blame[case.id] - certain]
        explanation = tuple(m for m in search.explanation if m in certain)
        yield from self._patterns(rest, explanation, search.matches)

    def _name(self, cause: Cause, cases: Sequence[Case]) -> Name:
        mistake, fixed = cause.mistake, self._fixed_by_model
        readings = (other for other in cause.readings if not fixed(other))
        same = (f"{other.id} gives the same: {other.fix}" for other in readings)
        if mistake.id.startswith("dialect."):
            mistake = spelt_out(mistake, [case.rope for case in cases])
        if not fixed(mistake):
            return Name(mistake.id, mistake.summary, "; ".join([mistake.fix, *same]))
        summary = mistake.summary.replace("the declared", "the model's")
        if mistake.id.startswith("dialect."):
            return Name(mistake.id, summary, "read the scaling as the model's own code does")
        fix = (
            "follow the model; if its weights were permuted to suit, declare converted_weights=True"
        )
        return Name(mistake.id, summary, fix)

    def _fixed_by_model(self, mistake: Mistake) -> bool:
        """Whether it is a choice that the model makes, so that declaring it would be no cure."""
        of_weights = () if self.kernel.capabilities.converted_weights else OF_WEIGHTS
        kinds = ("dialect.", *(f"convention.{name}." for name in of_weights))
        return self.for_model and mistake.id.startswith(kinds)

    @cached_property
    def _findings(self) -> dict[str, Finding]:
        return {case.id: finding for case, finding in self.run}

    def _has_values(self, case: Case) -> bool:
        """Whether it failed on its values alone, and can be run again at little cost."""
        return _is_of_values(self._findings[case.id]) and _can_repeat(case)

    def _observe(self, case: Case) -> Observation:
        if case.id not in self._observations:
            width = case.rope.rotary_dim
            self._observations[case.id] = Observation(
                self.kernel, case, lambda: self._process(width)
            )
        return self._observations[case.id]

    def _process(self, width: int) -> list[Earlier]:
        """The run's calls of this width. A table of another width could not have been used."""
        if width not in self._processes:
            steps = (step for case, _ in self.run for step in (*case.before, case))
            self._processes[width] = [
                Earlier(step.rope, tokens_of(step).positions["positions"], step.format)
                for step in steps
                if step.rope.rotary_dim == width and _is_quick(step)
            ]
        return self._processes[width]

    @cached_property
    def _passing(self) -> list[Case]:
        return [
            case
            for case, finding in self.run
            if finding.status == "pass" and finding.elements and _is_quick(case)
        ]

    def _search(self, failing: list[Case]) -> CauseSearch:
        small = [case for case in failing if _is_quick(case)]
        sample = [*sampling.gentle(small), *sampling.covering(small, _SAMPLE)]
        # A large case takes as long as all the others, so only if it may have a cause of its own.
        settings = {sampling.facets(case)[0] for case in small}
        large = (c for c in failing if not _is_quick(c) and sampling.facets(c)[0] not in settings)
        sample += sorted(large, key=sampling.size)[:_LARGE]
        # What passes beside a failure, in the same setting, rules out the most.
        beside = [case for case in self._passing if sampling.facets(case)[0] in settings]
        passing = [
            *sampling.one_of_each_setting(beside),
            *sampling.covering(self._passing, _SAMPLE),
        ]
        return CauseSearch(
            list(dict.fromkeys(map(self._observe, sample))),
            list(dict.fromkeys(map(self._observe, passing))),
            self._separating,
            by_path=True,
        )

    def _separating(self, one: Explanation, other: Explanation) -> Iterator[Observation]:
        fresh = [
            case
            for case, finding in self.run
            if case.id not in self._observations
            and _is_quick(case)
            and (self._has_values(case) or finding.status == "pass")
        ]
        observations = map(self._observe, sampling.covering(fresh, _SEPARATING))
        return (seen for seen in observations if seen.tells_apart(one, other))

    def _blame(self, search: CauseSearch, failed: list[Case]) -> dict[str, Blame]:
        """A case that is not run again goes with those that share its setting, probe and dtype."""

        def examined(case: Case) -> Blame:
            seen, explanation = self._observe(case), search.explanation
            if not seen.reproduced_by(explanation) or seen.reproduced_by(()):
                return frozenset()
            needed = frozenset(m for m in explanation if not seen.reproduced_by(search.without(m)))
            return needed or frozenset(explanation)

        blame = {seen.case.id: examined(seen.case) for seen in search.failing}
        kin: dict[tuple[str, ...], set[Blame]] = {}
        for seen in search.failing:
            for facet in sampling.facets(seen.case):
                kin.setdefault(facet, set()).add(blame[seen.case.id])
        doubtful: list[Case] = []
        crashed: list[Case] = []
        for case in failed:
            if case.id in blame:
                continue
            likely = [kin[facet] for facet in sampling.facets(case) if facet in kin]
            shared = set.intersection(*likely) if likely else set()
            blame[case.id] = frozenset()
            if _misfits(self._findings[case.id]):
                crashed += [case] * bool(search.explanation)
            elif _is_of_values(self._findings[case.id]):
                if len(shared) == 1:
                    blame[case.id] = shared.pop()
                else:  # until it is examined, it has every cause that its like may have
                    blame[case.id] = frozenset().union(*shared)
                    doubtful += [case] * (self._has_values(case) and not case.bulky)
        for case in doubtful[:_DOUBTFUL]:
            blame[case.id] = examined(case)
        return blame | self._crashes(search.explanation, crashed)

    def _crashes(self, explanation: Explanation, crashed: list[Case]) -> dict[str, Blame]:
        """Those that a mistake would also have raised in. The kernel is not called again."""
        groups: dict[str, list[Case]] = {}
        for case in crashed:
            groups.setdefault(error_of(self._findings[case.id]), []).append(case)
        blame: dict[str, Blame] = {}
        for group in groups.values():
            sample = sampling.covering(filter(_is_quick, group), _DOUBTFUL // 4)
            contexts = [context_of(vector_of(case)) for case in sample]
            culprits = frozenset(
                m for m in explanation if contexts and all(_raises(m, s) for s in contexts)
            )
            blame |= {case.id: culprits for case in group}
        return blame

    def _patterns(
        self, cases: list[Case], explanation: Explanation, matches: pattern.Matches
    ) -> Iterator[Diagnosis]:
        groups: dict[str, list[Case]] = {}
        for case in sorted(cases, key=sampling.simplest_first):
            finding = self._findings[case.id]
            groups.setdefault("" if _is_of_values(finding) else error_of(finding), []).append(case)
        judged = [c for c, f in self.run if f.failed or (f.status == "pass" and f.elements)]
        for error, group in groups.items():
            seen = [self._observations[c.id] for c in group if c.id in self._observations]
            where = None if error else pattern.wrong_elements(seen, explanation)
            summary = pattern.describe([(c, self._findings[c.id]) for c in group], judged, where)
            parts: list[str | None] = [summary]
            if not error:
                parts = [measured(seen, explanation), summary, pattern.likeness(seen, matches)]
            yield Diagnosis(None, "; ".join(filter(None, parts)), "", tuple(c.id for c in group))


def _is_quick(case: Case) -> bool:
    return not case.bulky and _can_repeat(case)


def _can_repeat(case: Case) -> bool:
    fits = case.elements <= _MOST_ELEMENTS and sampling.can_be_simulated(case)
    conditions = case.probe.conditions
    return fits and conditions.mode != Mode.COMPILED and not conditions.frozen


def _is_of_values(finding: Finding) -> bool:
    """Whether it is about what a result or a cache holds, which a mistake can reproduce."""
    violation = finding.violation
    return bool(violation and violation.element) or isinstance(finding.detail, StrayWrite)


def _misfits(finding: Finding) -> bool:
    """Shapes that do not fit either raise, or broadcast to a result of another shape."""
    return finding.status == "crash" or isinstance(finding.detail, WrongShape)


def _raises(mistake: Mistake, context: CallContext) -> bool:
    try:
        (FusedSimulation if context.signature.stages else Simulation)((mistake,), context).results()
    except Crash:
        return True
    return False


def _merged(named: Sequence[tuple[Name, list[Case]]]) -> Iterator[Diagnosis]:
    """Ways of making one mistake, such as dropping two scalings, read as one."""
    for id in dict.fromkeys(name.id for name, cases in named if cases):
        names = [name for name, _ in named if name.id == id]
        cases = {case.id: case for name, group in named if name.id == id for case in group}
        yield Diagnosis(
            id,
            "; ".join(dict.fromkeys(name.summary for name in names)),
            names[0].fix,
            tuple(case.id for case in sorted(cases.values(), key=sampling.simplest_first)),
        )
