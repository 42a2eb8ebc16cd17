"""The obligations of one recorded call, and the search for their smallest counterexamples."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import sympy

from ropespec.proofs.kernels.evidence import Evidence, NotUnderstood, Suspect
from ropespec.proofs.kernels.expected import Index, expected, table_row
from ropespec.proofs.kernels.instance import Instance
from ropespec.proofs.kernels.polynomial import ZERO, Poly, element, evaluate, poly, unknown
from ropespec.proofs.kernels.solver import (
    Formula,
    Model,
    Query,
    at_least,
    equal,
    every,
    holds,
    implies,
    inside,
    negation,
    same,
    some,
)
from ropespec.proofs.kernels.triton.integers import Given, Integers, also
from ropespec.proofs.kernels.triton.memory import Access, Check, Touch, View, flat, ranging, tagged
from ropespec.proofs.kernels.triton.program import Lanes, Launch
from ropespec.proofs.kernels.triton.reals import Real, Way, either, real
from ropespec.spec.memory import GRID_LIMITS
from ropespec.spec.rotation import i, u, v

_MOST_WAYS = 200
# What is said of a model, and the line to blame.
Telling = Callable[[Model], tuple[str, str]]


def measures(instance: Instance, sizes: Mapping[str, Poly]) -> dict[str, Poly]:
    """What limits bound, and counterexamples are made small in."""
    tokens = sizes["S"] if instance.packed else sizes["B"] * sizes["S"]
    return {"tokens": tokens} | ({"cache rows": sizes["P"]} if "P" in sizes else {})


@dataclass(frozen=True)
class Obligations:
    instance: Instance
    integers: Integers
    evidence: Evidence

    @contextmanager
    def _working_on(self, obligation: str, *others: str) -> Iterator[None]:
        self.integers.obligation = obligation
        try:
            yield
        except NotUnderstood as error:
            self.evidence.doubt(f"{error}, at {self.instance.geometry}", obligation, *others)

    def _limits(self, obligation: str) -> list[Formula]:
        """Once an obligation has a counterexample, only smaller ones are sought."""
        safe = self.evidence.safe.get((obligation, self.instance.strides), {})
        sizes = measures(self.instance, self.integers.sizes)
        return [at_least(poly(most), sizes[name]) for name, most in safe.items()]

    def _exclude(self, obligation: str, bad: Sequence[Formula], tell: Telling, goal: str) -> None:
        """Shows that `bad` cannot hold, or else shrinks the limits until it cannot."""
        try:
            while (model := self.integers.example([*bad, *self._limits(obligation)])) is not None:
                self._suspect(obligation, bad, model, tell)
        except NotUnderstood as error:
            self.evidence.doubt(f"{error} on {goal}", obligation)

    def _suspect(
        self,
        obligation: str,
        bad: Sequence[Formula],
        model: Model,
        tell: Telling,
        names: Sequence[str] = (),
    ) -> None:
        integers, instance = self.integers, self.instance
        bad = [*bad, *self._limits(obligation)]
        sizes = measures(instance, integers.sizes)
        for size in (*sizes.values(), integers.sizes.get("B", ZERO)):
            model = smallest(integers, bad, size, model, names)
            bad.append(at_least(poly(size.at(model)), size))
        # The limit to lower is the cache's if one token is enough, and a small cache is not.
        rows = sizes.get("cache rows", ZERO).at(model)
        name = "cache rows" if sizes["tokens"].at(model) == 1 and rows > 1 else "tokens"
        safe = self.evidence.safe.setdefault((obligation, instance.strides), {})
        safe[name] = sizes[name].at(model) - 1
        indices = {
            (tensor, tuple(part.at(model) for part in index)): model[load]
            for load, (tensor, index) in integers.loads.items()
            if load in model
        }
        at = {name: size.at(model) for name, size in integers.sizes.items()}
        self.evidence.suspects.append(Suspect(obligation, instance, at, *tell(model), indices))

    def grids(self, launches: Iterable[Launch]) -> None:
        with self._working_on("grid"):
            for launch in launches:
                for axis, (size, most) in enumerate(zip(launch.grid, GRID_LIMITS, strict=True)):
                    told = (f"axis {axis} of the grid has {size} programs", launch.line)
                    bad = [negation(inside(size, 0, most + 1))]
                    self._exclude("grid", bad, _always(told), told[0])

    def step(self, accesses: Sequence[Access]) -> None:
        with self._working_on("bounds", "overflow", "disjoint"):
            touches = [access.touch(tagged("")) for access in accesses]
            for access, touch in zip(accesses, touches, strict=True):
                self._bounds(access, touch)
            self.integers.obligation = "overflow"
            for access, touch in zip(accesses, touches, strict=True):
                if access.stores:
                    touch.value()
            self._overflow(list(dict.fromkeys(c for touch in touches for c in touch.checks)))
            self.integers.obligation = "disjoint"
            for one, other in combinations_with_replacement(range(len(accesses)), 2):
                writes = accesses[one].stores or accesses[other].stores
                if writes and touches[one].buffer is touches[other].buffer:
                    self._disjoint(accesses[one], touches[one], accesses[other])

    def _bounds(self, access: Access, touch: Touch) -> None:
        what = f"a {'store' if access.stores else 'load'} is outside {touch.buffer.name}"
        bad = [*touch.given, negation(touch.buffer.owns(touch.digits))]
        self._exclude("bounds", bad, _always((what, access.line)), f"the access at {access.line}")

    def _overflow(self, checks: Sequence[Check]) -> None:
        by_context: dict[Given, list[Check]] = {}
        for check in checks:
            by_context.setdefault(check.given, []).append(check)
        for given, group in by_context.items():

            def tell(model: Model, group: list[Check] = group) -> tuple[str, str]:
                first = next((c for c in group if not holds(c.fits, model)), group[0])
                return first.what, first.line

            bad = [*given, negation(every(check.fits for check in group))]
            self._exclude("overflow", bad, tell, f"the arithmetic at {group[-1].line}")

    def _disjoint(self, first: Access, one: Touch, second: Access) -> None:
        """`first` is not after `second` in the program."""
        other = second.touch(tagged("'"))
        shared = [name for name in one.variables if name in other.variables]
        lanes = [name for name in shared if name.startswith(("lane", "index"))]

        def agree(names: Iterable[str]) -> Formula:
            return every(equal(one.variables[name], other.variables[name]) for name in names)

        allowed = some([])
        if first == second:
            allowed = agree(shared)
        elif isinstance(first, Lanes) and isinstance(second, Lanes) and not first.stores:
            # A lane may overwrite what it has read. Another lane may be another thread.
            ops = first.launch.function.ops[first.op.order : second.op.order]
            fenced = any("barrier" in op.name and op.block is first.op.block for op in ops)
            alike = math.prod(first.op.shape) == math.prod(second.op.shape)
            same_lane = equal(_lane(first, one), _lane(second, other)) if alike else some([])
            together = agree(name for name in shared if name not in lanes)
            allowed = together if fenced else every([together, same_lane])
        verbs = ["store" if access.stores else "load" for access in (first, second)]
        what = f"this {verbs[1]} meets the {verbs[0]} at {first.line}, in {one.buffer.name}"
        bad = [*one.given, *other.given, same(one.digits, other.digits), negation(allowed)]
        self._exclude("disjoint", bad, _always((what, second.line)), f"{first.line}, {second.line}")

    def unchanged(self, name: str, before: View, after: View) -> None:
        if before.content is not after.content:
            with self._working_on("inputs"):
                variables, given = ranging(before.shape, "index", tagged("!"), ())
                index = tuple(variables.values())
                got, wanted = (view.read(self.integers, index, given) for view in (after, before))
                self._compare("inputs", name, index, got, wanted, given)

    def result(self, name: str, view: View, gradient: bool) -> None:
        obligation, instance = "gradient" if gradient else "values", self.instance
        with self._working_on(obligation, "covered"):
            variables, given = ranging(view.shape, "index", tagged("!"), ())
            index = tuple(variables.values())
            wanted, cases = self._expected(name, index, gradient)
            got = view.read(self.integers, index, given)
            label = f"{name}.grad" if gradient else f"the result {name}"
            self._compare(obligation, label, index, got, wanted, also(given, cases))

    def _expected(self, name: str, index: Index, gradient: bool) -> tuple[Real, Formula]:
        """The element's value, and what says which pair it belongs to."""
        instance, integers, pair = self.instance, self.integers, unknown("pair")
        spec, source = expected(instance, name, gradient), f"grad_{name}" if gradient else name
        at = dict(zip(instance.layout.replace("t", "s"), index, strict=True))
        row = table_row(instance, integers, at.get("b", ZERO), at["s"], pair)
        known = {
            symbol: Real("element", tensor, (*row, integers.integer(column, {i: pair})))
            for symbol, (tensor, column) in spec.entries.items()
        }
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

    def _compare(
        self, obligation: str, label: str, index: Index, got: Real, wanted: Real, given: Given
    ) -> None:
        names = list(dict.fromkeys([*got.names(), *wanted.names()]))
        # An element that is left alone is judged under `covered`, which has limits of its own.
        kinds = ("inputs",) if obligation == "inputs" else (obligation, "covered")
        left = list(given)
        for _ in range(_MOST_WAYS):
            open_to = some(every(self._limits(kind)) for kind in kinds)
            if (model := self.integers.example([*left, open_to], names)) is None:
                return
            way = Way(model)
            one, other = way.follow(got), way.follow(wanted)
            if one == other:
                self.evidence.queries.setdefault(Query.identity(one, other), obligation)
                left.append(negation(every([*way.branches, *way.coincidences])))
                continue
            kind = kinds[-1] if way.unwritten else kinds[0]
            if all(holds(limit, model) for limit in self._limits(kind)):
                self._mismatch(kind, label, index, got, wanted, left, way, names)
            left.append(implies(every(way.branches), every(self._limits(kind))))
        raise NotUnderstood(f"{label} has more than {_MOST_WAYS} cases")

    def _mismatch(
        self,
        kind: str,
        label: str,
        index: Index,
        got: Real,
        wanted: Real,
        left: list[Formula],
        way: Way,
        names: list[str],
    ) -> None:
        def tell(model: Model) -> tuple[str, str]:
            again = Way(model)
            one, other = again.follow(got), again.follow(wanted)
            place = element(label, (part.at(model) for part in index))
            is_now = "is never written" if again.unwritten else f"is {str(one)[:200]}"
            return f"{place} {is_now}, and should be {other}", again.line

        bad = [*left, *way.branches, *way.coincidences, *way.distinctions()]
        self._suspect(kind, bad, way.model, tell, names)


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


def _always(told: tuple[str, str]) -> Telling:
    return lambda model: told


def _lane(access: Lanes, touch: Touch) -> Poly:
    index = [value for name, value in touch.variables.items() if name.startswith("lane")]
    return flat(index, access.op.shape)
