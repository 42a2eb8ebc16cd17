"""Proves one invocation of a Triton kernel for all sizes.

One run of the wrapper speaks for the sizes that take the same branches. The solver finds sizes
that no run has spoken for yet, until there are none.
"""

import logging
from collections.abc import Mapping
from typing import Any

from sympy import Symbol

from ropespec.proofs.kernels import NotUnderstood, wording
from ropespec.proofs.kernels.evidence import OBLIGATIONS, Declined, Evidence, Suspect
from ropespec.proofs.kernels.formulas import Formula, at_least, equal, every, inside, negation
from ropespec.proofs.kernels.harness import Harness
from ropespec.proofs.kernels.isolation import Raised, TracedCall, operands_of, wrong_results
from ropespec.proofs.kernels.polynomial import Poly, poly, unknown
from ropespec.proofs.kernels.questions import Answers
from ropespec.proofs.kernels.sizes import resized, size_names
from ropespec.proofs.kernels.triton.compiling import Compiler
from ropespec.proofs.kernels.triton.integers import Integers
from ropespec.proofs.kernels.triton.launching import Launcher
from ropespec.proofs.kernels.triton.safety import Safety
from ropespec.proofs.kernels.triton.search import CounterexampleSearch, measures, smallest
from ropespec.proofs.kernels.triton.values import Values
from ropespec.proofs.kernels.triton.wrapper import Recorder
from ropespec.spec.call.invocation import Invocation

_MOST_RANGES = 32


def _within(
    invocation: Invocation[Any], sizes: Mapping[str, Poly], limits: Mapping[str, int]
) -> list[Formula]:
    facts = [
        inside(size, 1, limits[name] + 1) for name, size in measures(invocation, sizes).items()
    ]
    facts += [inside(sizes[name], 1, limits["tokens"] + 1) for name in sizes if name != "P"]
    if "sequences" in limits:
        facts.append(inside(sizes["B"], 1, limits["sequences"] + 1))
    if invocation.signature.takes("offsets"):  # the cache has room for any one sequence
        facts.append(at_least(sizes["P"], sizes["S"]))
    return facts


def prove_triton(
    harness: Harness,
    invocation: Invocation[Any],
    evidence: Evidence,
    answers: Answers,
    limits: Mapping[str, int],
    compiler: Compiler,
) -> set[str]:
    """The obligations that every run discharges.

    Raises `NotUnderstood`, or `Declined` if the kernel declines every size.
    """
    logging.getLogger("torch._subclasses.fake_tensor").setLevel(logging.CRITICAL)
    sizes = {name: unknown(name) for name in size_names(invocation.signature)}
    choice, choices = 0, 1
    served: list[set[str]] = []
    declined: dict[str, str] = {}  # each with its reason
    while choice < choices:
        explorer = Integers(sizes, _within(invocation, sizes, limits), invocation.signature.packed)
        explorer.obligation = "sizes"
        left: list[Formula] = []
        while (model := explorer.example(left)) is not None:
            if len(left) == _MOST_RANGES:
                raise NotUnderstood(
                    f"the wrapper tells more than {_MOST_RANGES} ranges of sizes apart, as it "
                    "does if it takes int() of a size, or len() of a tensor"
                )
            hints = {name: model[name] for name in sizes}
            run = _Run(invocation, evidence, answers, hints, limits, compiler, choice)
            try:
                served.append(run.prove(harness))
            except Declined as reason:
                where = " and ".join(run.conditions) or "any size"
                call = wording.call(invocation) + wording.answered(answers.unusual)
                declined[f"{call}, {where}: {reason}"] = str(reason)
            choices = max(choices, run.launcher.choices)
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
        invocation: Invocation[Any],
        evidence: Evidence,
        answers: Answers,
        hints: Mapping[str, int],
        limits: Mapping[str, int],
        compiler: Compiler,
        choice: int,
    ) -> None:
        self._invocation, self._evidence, self._hints = invocation, evidence, hints
        # torch takes a symbolic size to be at least 2, so 1 is a case of its own.
        sizes = {name: poly(1) if hint == 1 else unknown(name) for name, hint in hints.items()}
        facts = [at_least(size, 2) for size in sizes.values() if size.names]
        self._integers = Integers(
            sizes, facts + _within(invocation, sizes, limits), invocation.signature.packed
        )
        self._recorder = Recorder(self._integers, hints, evidence, answers)
        self.launcher = Launcher(self._recorder, compiler, evidence, choice)

    @property
    def conditions(self) -> list[str]:
        names = {symbol: Symbol(str(size)) for symbol, size in self._recorder.symbols.items()}
        guards = [str(guard.xreplace(names)) for guard in self._recorder.guards]
        return [
            f"{name} {'= 1' if hint == 1 else '> 1'}" for name, hint in self._hints.items()
        ] + guards

    def _guards(self, integers: Integers) -> list[Formula]:
        return [
            integers.condition(guard, self._recorder.symbols) for guard in self._recorder.guards
        ]

    def range_in(self, explorer: Integers) -> Formula:
        sizes = [
            equal(unknown(name), 1) if hint == 1 else at_least(unknown(name), 2)
            for name, hint in self._hints.items()
        ]
        return every([*sizes, *self._guards(explorer)])

    def prove(self, harness: Harness) -> set[str]:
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
            with self.launcher.installed(), recorder.recording():
                call = recorder.isolation.call(bound, invocation, tensors, harness.declines)
        except Raised as error:
            wrong = str(error)
        tuning = self.launcher.choice if self.launcher.choices > 1 else None
        wrong = wrong or wrong_results(invocation, tensors, call.results)
        outputs = [] if wrong else [*call.results, *call.gradients.values()]
        views = [None if tensor is None else recorder.view(tensor) for tensor in outputs]
        integers.facts += self._guards(integers)
        # Facts that nothing meets would prove anything.
        pinned = [equal(integers.sizes[name], hint) for name, hint in self._hints.items()]
        if (model := integers.example(pinned)) is None:
            raise NotUnderstood("torch's guards exclude the sizes that it was given")
        if wrong:
            self._evidence.doubt(wrong, *(set(OBLIGATIONS) - {"result"}))
            for size in integers.sizes.values():
                model = smallest(integers, [], size, model)
            at = {name: size.at(model) for name, size in integers.sizes.items()}
            self._evidence.suspects.append(Suspect("result", invocation, at, wrong, tuning=tuning))
            return set()

        for check in recorder.gathers:
            check()
        search = CounterexampleSearch(invocation, integers, self._evidence, tuning, {"result"})
        safety, values = Safety(search), Values(search)
        safety.grids(self.launcher.launches)
        safety.accesses(recorder.steps)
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
        return search.discharged
