"""Proves one invocation for all sizes.

One run of the kernel's Python speaks for the sizes that take the same branches. The solver finds
sizes that no run has spoken for yet, until there are none.
"""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from sympy import Symbol

from ropespec.proofs.kernels import NotUnderstood, wording
from ropespec.proofs.kernels.evidence import OBLIGATIONS, Declined, Evidence, Suspect
from ropespec.proofs.kernels.formulas import (
    Formula,
    Model,
    at_least,
    below,
    equal,
    every,
    inside,
    negation,
)
from ropespec.proofs.kernels.harness import Harness
from ropespec.proofs.kernels.isolation import Raised, TracedCall, operands_of, wrong_results
from ropespec.proofs.kernels.polynomial import Poly, poly, unknown
from ropespec.proofs.kernels.questions import Answers
from ropespec.proofs.kernels.sizes import resized, size_names
from ropespec.proofs.kernels.symbolic.integers import Integers
from ropespec.proofs.kernels.symbolic.safety import Safety
from ropespec.proofs.kernels.symbolic.search import CounterexampleSearch, measures, smallest
from ropespec.proofs.kernels.symbolic.values import Values
from ropespec.proofs.kernels.symbolic.wrapper import Recorder
from ropespec.spec.call.invocation import Invocation


class LaunchObserver:
    """The kernels that one run launches. Eager code has none."""

    most_ranges = 16  # of sizes that may be told apart. Eager code can fall back on its shapes.
    choices = 1  # the most configs that an autotuner has

    def installed(self) -> AbstractContextManager[object]:
        return nullcontext()

    def examine(self, search: CounterexampleSearch) -> None:
        """The obligations that only a launch has."""


# Is given the evidence, a run's recorder, and which of an autotuner's configs to take.
Launching = Callable[[Evidence, Recorder, int], LaunchObserver]


@dataclass(frozen=True)
class _Calls:
    """All that a proof is to speak for."""

    invocation: Invocation[Any]
    limits: Mapping[str, int]
    max_position: int

    def integers(self, sizes: Mapping[str, Poly], least: int = 1) -> Integers:
        """`least` bounds the sizes that are unknowns."""
        signature, limits = self.invocation.signature, self.limits
        measured = measures(self.invocation, sizes)
        facts = [at_least(size, least) for size in sizes.values() if size.names]
        facts += [inside(size, 1, limits[name] + 1) for name, size in measured.items()]
        facts += [below(sizes[name], limits["tokens"] + 1) for name in sizes if name != "P"]
        if "sequences" in limits:
            facts.append(below(sizes["B"], limits["sequences"] + 1))
        if signature.consecutive:  # there is room for any one sequence
            facts.append(at_least(sizes.get("P", poly(self.max_position)), sizes["S"]))
        return Integers(sizes, facts, signature.packed, self.max_position)


def prove_for_all_sizes(
    harness: Harness,
    invocation: Invocation[Any],
    evidence: Evidence,
    answers: Answers,
    limits: Mapping[str, int],
    launching: Launching = lambda *_: LaunchObserver(),
) -> set[str]:
    """The obligations that every run discharges.

    Raises `NotUnderstood`, or `Declined` if the kernel declines every size.
    """
    logging.getLogger("torch._subclasses.fake_tensor").setLevel(logging.CRITICAL)
    sizes = {name: unknown(name) for name in size_names(invocation.signature)}
    calls = _Calls(invocation, limits, harness.max_position)
    if invocation.signature.consecutive and "P" not in sizes:
        most = min(harness.max_position, limits["tokens"])
        evidence.assumptions[f"The data's token axis is at most {most:,} long."] = None
    choice, choices = 0, 1
    served: list[set[str]] = []
    declined: dict[str, str] = {}  # each with its reason
    while choice < choices:
        explorer = calls.integers(sizes)
        explorer.obligation = "sizes"
        left: list[Formula] = []
        while (model := explorer.example(left)) is not None:
            run = _Run(calls, evidence, answers, model, launching, choice)
            if len(left) == run.launches.most_ranges:
                raise NotUnderstood(
                    f"the kernel tells more than {len(left)} ranges of sizes apart, as it does if "
                    "it loops over a size"
                )
            try:
                while (shown := run.prove(harness)) is None:
                    run = _Run(calls, evidence, answers, model, launching, choice, run.fixed)
                served += shown
            except Declined as reason:
                where = " and ".join(run.conditions) or "any size"
                call = wording.call(invocation) + wording.answered(answers.unusual)
                declined[f"{call}, {where}: {reason}"] = str(reason)
            choices = max(choices, run.launches.choices)
            left.append(negation(run.range_in(explorer)))
        evidence.queries |= explorer.queries
        choice += 1
    if not served:
        raise Declined(next(iter(declined.values())))
    evidence.declined |= dict.fromkeys(declined)
    return set.intersection(*served)


class _Run:
    def __init__(
        self,
        calls: _Calls,
        evidence: Evidence,
        answers: Answers,
        model: Model,
        launching: Launching,
        choice: int,
        fixed: Collection[str] = (),
    ) -> None:
        """`fixed` names sizes for which the run is to speak at the model's value alone."""
        hints = {name: model[name] for name in size_names(calls.invocation.signature)}
        self._calls, self._invocation = calls, calls.invocation
        self._evidence, self._hints = evidence, hints
        # torch takes a symbolic size to be at least 2, so 1 is a case of its own.
        self.fixed = {name for name, hint in hints.items() if hint == 1 or name in fixed}
        sizes = {name: poly(hints[name]) if name in self.fixed else unknown(name) for name in hints}
        self._integers = calls.integers(sizes, least=2)
        self._recorder = Recorder(self._integers, model, evidence, answers)
        self._choice, self.launches = choice, launching(evidence, self._recorder, choice)

    @property
    def conditions(self) -> list[str]:
        readings = self._recorder.readings
        names = {symbol: Symbol(str(size)) for symbol, size in readings.terms.items()}
        guards = [str(guard.xreplace(names)) for guard in self._recorder.guards]
        sizes = [
            f"{name} > 1" if size.names else f"{name} = {size}"
            for name, size in self._integers.sizes.items()
        ]
        return [*sizes, *guards, *readings.ways.values()]

    def _guards(self, integers: Integers) -> list[Formula]:
        terms = self._recorder.readings.terms
        return [integers.condition(guard, terms) for guard in self._recorder.guards]

    def range_in(self, explorer: Integers) -> Formula:
        sizes = [
            at_least(size, 2) if size.names else equal(unknown(name), size)
            for name, size in self._integers.sizes.items()
        ]
        return every([*sizes, *self._guards(explorer), *self._recorder.readings.ways])

    def prove(self, harness: Harness) -> list[set[str]] | None:
        """What it discharges, unless no call goes the way that this run went.

        None if a branch fixed a size. torch then writes it as a number from there on, and goals
        that spell it in two ways are hard, so the run is to be made again.
        """
        invocation, recorder, integers = self._invocation, self._recorder, self._integers
        tensors = {
            name: recorder.argument(invocation, name, operand)
            for name, operand in operands_of(resized(invocation, integers.sizes)).items()
        }
        signature = invocation.signature
        writable = signature.data if signature.inplace else ()
        kept = {n: recorder.as_real(tensors[n]) for n in signature.tensors if n not in writable}
        before = {name: recorder.view(tensor) for name, tensor in kept.items()}
        bound, call, wrong = harness.bind(invocation), TracedCall([]), None
        try:
            with self.launches.installed(), recorder.recording():
                call = recorder.isolation.call(bound, invocation, tensors, harness.declines)
        except Raised as error:
            wrong = str(error)
        if fixed := recorder.readings.fixed():
            self.fixed |= fixed
            return None
        tuning = self._choice if self.launches.choices > 1 else None
        wrong = wrong or wrong_results(invocation, tensors, call.results)
        outputs = [] if wrong else [*call.results, *call.gradients.values()]
        views = [None if tensor is None else recorder.view(tensor) for tensor in outputs]
        recorder.assume_guards()
        # Facts that nothing meets would prove anything.
        pinned = [equal(integers.sizes[name], hint) for name, hint in self._hints.items()]
        of_sizes = self._calls.integers(integers.sizes, least=2)
        if of_sizes.example([*pinned, *self._guards(of_sizes)]) is None:
            raise NotUnderstood("torch's guards exclude the sizes that it was given")
        if (model := integers.example([])) is None:
            return []
        if wrong:
            self._evidence.doubt(wrong, *(set(OBLIGATIONS) - {"result"}))
            for size in integers.sizes.values():
                model = smallest(integers, [], size, model)
            at = {name: size.at(model) for name, size in integers.sizes.items()}
            self._evidence.suspects.append(Suspect("result", invocation, at, wrong, tuning=tuning))
            return [set()]

        for check in recorder.formulas.deferred:
            check()
        search = CounterexampleSearch(invocation, integers, self._evidence, tuning, {"result"})
        self.launches.examine(search)
        Safety(search).accesses(recorder.steps)
        values = Values(search)
        for name, view in before.items():
            values.unchanged(name, view, recorder.view(kept[name]))
        names = [*signature.data, *call.gradients]
        for number, (name, result) in enumerate(zip(names, views, strict=True)):
            if result is None:
                what = f"no gradient reaches {name}"
                lost = Suspect("gradient", invocation, self._hints, what, tuning=tuning)
                self._evidence.suspects.append(lost)
            else:
                values.result(name, result, gradient=number >= len(signature.data))
        self._evidence.queries |= integers.queries
        return [search.discharged]
