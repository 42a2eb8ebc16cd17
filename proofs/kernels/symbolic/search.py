"""The search for the smallest counterexample, and for the limits within which there is none."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.evidence import Evidence, Suspect
from ropespec.proofs.kernels.formulas import (
    Formula,
    Model,
    at_least,
)
from ropespec.proofs.kernels.polynomial import ZERO, Poly, poly
from ropespec.proofs.kernels.symbolic.integers import Integers
from ropespec.proofs.kernels.wording import geometry
from ropespec.spec.call.invocation import Invocation

# What is said of a model, and the line to blame.
Telling = Callable[[Model], tuple[str, str]]


def always(what: str, line: str) -> Telling:
    return lambda model: (what, line)


def measures(invocation: Invocation[Any], sizes: Mapping[str, Poly]) -> dict[str, Poly]:
    """What limits bound, and counterexamples are made small in."""
    tokens = sizes["S"] if invocation.signature.packed else sizes["B"] * sizes["S"]
    return {"tokens": tokens} | ({"cache rows": sizes["P"]} if "P" in sizes else {})


@dataclass(frozen=True)
class CounterexampleSearch:
    invocation: Invocation[Any]
    integers: Integers
    evidence: Evidence
    tuning: int | None = None  # which of an autotuner's configs is being proved
    discharged: set[str] = field(default_factory=set)

    @contextmanager
    def working_on(self, obligation: str, *others: str) -> Iterator[None]:
        self.integers.obligation = obligation
        try:
            yield
        except NotUnderstood as error:
            self.evidence.doubt(f"{error}, at {geometry(self.invocation)}", obligation, *others)

    def limits(self, obligation: str) -> list[Formula]:
        """Once an obligation has a counterexample, only smaller ones are sought."""
        safe = self.evidence.safe.get((obligation, self.invocation.strides), {})
        sizes = measures(self.invocation, self.integers.sizes)
        return [at_least(poly(most), sizes[name]) for name, most in safe.items()]

    def exclude(self, obligation: str, bad: Sequence[Formula], tell: Telling, goal: str) -> None:
        """Shows that `bad` cannot hold, or else shrinks the limits until it cannot."""
        try:
            while (model := self.integers.example([*bad, *self.limits(obligation)])) is not None:
                self.suspect(obligation, bad, model, tell)
        except NotUnderstood as error:
            self.evidence.doubt(f"{error} on {goal}", obligation)

    def suspect(
        self,
        obligation: str,
        bad: Sequence[Formula],
        model: Model,
        tell: Telling,
        names: Sequence[str] = (),
    ) -> None:
        integers, invocation = self.integers, self.invocation
        bad = [*bad, *self.limits(obligation)]
        sizes = measures(invocation, integers.sizes)
        for size in (*sizes.values(), integers.sizes.get("B", ZERO)):
            model = smallest(integers, bad, size, model, names)
            bad.append(at_least(poly(size.at(model)), size))
        # The limit to lower is the cache's if one token is enough, and a small cache is not.
        rows = sizes.get("cache rows", ZERO).at(model)
        name = "cache rows" if sizes["tokens"].at(model) == 1 and rows > 1 else "tokens"
        safe = self.evidence.safe.setdefault((obligation, invocation.strides), {})
        safe[name] = sizes[name].at(model) - 1
        at = {name: size.at(model) for name, size in integers.sizes.items()}
        indices = integers.indices_in(model)
        self.evidence.suspects.append(
            Suspect(obligation, invocation, at, *tell(model), indices, self.tuning)
        )


def smallest(
    integers: Integers, bad: Sequence[Formula], size: Poly, model: Model, names: Sequence[str] = ()
) -> Model:
    """A model of `bad` in which `size` is least. Most are small, so those are tried first."""
    low = 1
    while low < (high := size.at(model)):
        middle = min(2 * low * low, (low + high - 1) // 2)
        try:
            smaller = integers.example([*bad, at_least(poly(middle), size)], names)
        except NotUnderstood:
            break
        low, model = (middle + 1, model) if smaller is None else (low, smaller)
    return model
