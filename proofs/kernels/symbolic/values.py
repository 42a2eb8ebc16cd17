"""The obligations on what memory holds after the call: inputs, covered, values and gradient."""

from dataclasses import dataclass
from itertools import starmap
from typing import Any

import sympy

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.expected import Expected, Index, expected, position, table_row
from ropespec.proofs.kernels.formulas import (
    Formula,
    Model,
    equal,
    every,
    holds,
    implies,
    inside,
    negation,
    some,
)
from ropespec.proofs.kernels.frequencies import constants, deviation
from ropespec.proofs.kernels.polynomial import ZERO, Poly, element, evaluate, poly, unknown
from ropespec.proofs.kernels.queries import identity
from ropespec.proofs.kernels.symbolic.integers import Given, also
from ropespec.proofs.kernels.symbolic.memory import View, ranging, tagged
from ropespec.proofs.kernels.symbolic.reals import Real, Route, either, real, where
from ropespec.proofs.kernels.symbolic.search import CounterexampleSearch
from ropespec.spec.rotation import i, p, u, v

_MOST_ROUTES = 200
_PAIR = unknown("pair")


@dataclass(frozen=True)
class _Claim:
    """That one element, which stands for all, is as it should be."""

    label: str
    index: Index
    got: Real
    wanted: Real

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.got.names(), *self.wanted.names(), "pair"]))

    def place(self, model: Model) -> str:
        return element(self.label, (part.at(model) for part in self.index))

    def tell(self, model: Model) -> tuple[str, str]:
        route = Route(model)
        got, wanted = route.follow(self.got), route.follow(self.wanted)
        is_now = "is never written" if route.unwritten else f"is {got.abridged}"
        return f"{self.place(model)} {is_now}, and should be {wanted}", route.line


@dataclass(frozen=True)
class Values:
    search: CounterexampleSearch

    def unchanged(self, name: str, before: View, after: View) -> None:
        if before.content is not after.content:
            with self.search.working_on("inputs"):
                variables, given = ranging(before.shape, "index", tagged("!"), ())
                index = tuple(variables.values())
                got, wanted = (
                    view.read(self.search.integers, index, given) for view in (after, before)
                )
                self._compare("inputs", _Claim(name, index, got, wanted), given)
        self.search.discharged.add("inputs")

    def result(self, name: str, view: View, gradient: bool) -> None:
        obligation = "gradient" if gradient else "values"
        with self.search.working_on(obligation, "covered"):
            variables, given = ranging(view.shape, "index", tagged("!"), ())
            index = tuple(variables.values())
            wanted, cases = self._expected(name, index, gradient)
            got = view.read(self.search.integers, index, given)
            label = f"{name}.grad" if gradient else f"the result {name}"
            self._compare(obligation, _Claim(label, index, got, wanted), also(given, cases))
            self.search.discharged.update((obligation, "covered"))

    def _expected(self, name: str, index: Index, gradient: bool) -> tuple[Real, Formula]:
        """The element's value, and what says which pair it belongs to."""
        invocation, integers, pair = self.search.invocation, self.search.integers, _PAIR
        spec, source = expected(invocation, name, gradient), f"grad_{name}" if gradient else name
        at = dict(zip(invocation.signature.layout.replace("t", "s"), index, strict=True))
        known = self._turning(spec, at.get("b", ZERO), at["s"])
        for symbol, channel in zip((u, v), spec.sources, strict=True):
            known[symbol] = Real(
                "element", source, (*index[:-1], integers.integer(channel, {i: pair}))
            )

        def leaf(term: Any) -> Real:
            if isinstance(term, sympy.cos | sympy.sin):
                return Real(term.func.__name__, real(evaluate(term.args[0], leaf)))
            return known[term]

        value = Real("element", source, index)
        targets = [equal(at["d"], integers.integer(target, {i: pair})) for target in spec.targets]
        for target, formula in zip(targets, spec.values, strict=True):
            value = either(target, real(evaluate(formula, leaf)), value)
        rotated = inside(at["d"], spec.window.start, spec.window.stop)
        return value, every(
            [inside(pair, 0, len(spec.window) // 2), implies(rotated, some(targets))]
        )

    def _turning(self, spec: Expected, row: Poly, token: Poly) -> dict[Any, Real]:
        """The pair's entries in the table, or else its position, frequency and amplitude."""
        invocation, integers = self.search.invocation, self.search.integers
        if spec.entries:
            place = table_row(invocation, integers, row, token, _PAIR)
            return {
                symbol: Real("element", tensor, (*place, integers.integer(column, {i: _PAIR})))
                for symbol, (tensor, column) in spec.entries.items()
            }
        by_pair = [constants(invocation.rope, pair) for pair in range(len(spec.window) // 2)]
        known = {
            symbol: Real(
                "listed", tuple(float(each[symbol].terms.get((), 0)) for each in by_pair), _PAIR
            )
            for symbol in by_pair[0]
        }
        found = position(invocation, integers, row, token, _PAIR)
        if invocation.signature.real_positions:
            return known | {p: Real("element", *integers.loads[str(found)])}
        return known | {p: real(found)}

    def _compare(self, obligation: str, claim: _Claim, given: Given) -> None:
        search, names = self.search, claim.names
        # An element that is left alone is judged under `covered`, which has limits of its own.
        kinds = ("inputs",) if obligation == "inputs" else (obligation, "covered")
        left = list(given)
        for _ in range(_MOST_ROUTES):
            open_to = some(every(search.limits(kind)) for kind in kinds)
            if (model := search.integers.example([*left, open_to], names)) is None:
                return
            route = Route(model)
            got, wanted = route.follow(claim.got), route.follow(claim.wanted)
            right = self._distance(route, got, wanted) is not None
            if route.constants:
                route.branches += self._like_pairs(claim, route, right, left)
            if right:
                if got == wanted:
                    search.evidence.queries.setdefault(identity(got, wanted), obligation)
                left.append(negation(every([*route.branches, *route.coincidences])))
                continue
            kind = kinds[-1] if route.unwritten else kinds[0]
            if route.unwritten and self._has_a_writer(claim, route, given):
                reason = f"no formula was found for the lane that writes {claim.place(model)}"
                search.evidence.doubt(reason, kind)
                left.append(negation(every(route.branches)))
                continue
            if all(holds(limit, model) for limit in search.limits(kind)):
                bad = [*left, *route.branches, *route.coincidences, *route.distinctions()]
                search.suspect(kind, bad, model, claim.tell, names)
            left.append(implies(every(route.branches), every(search.limits(kind))))
        raise NotUnderstood(f"{claim.label} has more than {_MOST_ROUTES} cases")

    def _distance(self, route: Route, got: Any, wanted: Poly) -> float | None:
        """That of their constants, if they differ in nothing else. It is noted for the report."""
        evidence = self.search.evidence
        if not self.search.invocation.signature.scope.computes_table:
            if route.rounded:
                raise NotUnderstood("exp, log, pow, a root or a division, outside a frequency")
            return 0.0 if got == wanted else None
        if (apart := deviation(got, wanted)) is not None:
            evidence.deviation = max(evidence.deviation, apart)
        return apart

    def _like_pairs(
        self, claim: _Claim, route: Route, right: bool, left: list[Formula]
    ) -> list[Formula]:
        """Where the route's verdict holds too, though its constants take other values.

        We guess from a second model that each is linear in the pair, and try every pair so. The
        guess is part of the answer, so a bad one only leaves more for later routes.
        """
        model, own = route.model, _PAIR.at(route.model)
        elsewhere = [*left, *route.branches, *route.coincidences, negation(equal(_PAIR, own))]
        second = self.search.integers.example(elsewhere, claim.names) or model
        lines = {
            term: (_PAIR - own) * ((term.at(second) - value) // (_PAIR.at(second) - own or 1))
            + value
            for term, value in route.constants.items()
        }

        def is_alike(pair: int) -> bool:
            other = Route(model, {term: line.at({"pair": pair}) for term, line in lines.items()})
            got, wanted = other.follow(claim.got), other.follow(claim.wanted)
            if (other.branches, other.coincidences) != (route.branches, route.coincidences):
                return False
            return right == (self._distance(other, got, wanted) is not None)

        pairs = range(self.search.invocation.rope.rotary_dim // 2)
        return [where(list(map(is_alike, pairs)), _PAIR), *starmap(equal, lines.items())]

    def _has_a_writer(self, claim: _Claim, route: Route, given: Given) -> bool:
        """Whether an element only seems unwritten, since the guess at its lane was bad."""
        integers, model = self.search.integers, route.model
        pinned = [equal(term, term.at(model)) for term in (*integers.sizes.values(), *claim.index)]
        for (tensor, index), value in integers.indices_in(model).items():
            pinned.append(equal(integers.loaded(tensor, tuple(map(poly, index))), value))
        return integers.example([*given, *pinned, negation(every(route.passed_over))]) is not None
