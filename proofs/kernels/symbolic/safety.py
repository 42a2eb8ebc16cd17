"""The obligations that do not depend on values: bounds, overflow and disjoint."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

from ropespec.proofs.kernels.formulas import (
    Model,
    every,
    holds,
    negation,
    same,
)
from ropespec.proofs.kernels.symbolic.integers import Given
from ropespec.proofs.kernels.symbolic.memory import Access, Check, Touch, agree, tagged
from ropespec.proofs.kernels.symbolic.search import CounterexampleSearch, always


@dataclass(frozen=True)
class Safety:
    search: CounterexampleSearch

    def accesses(self, steps: Iterable[Sequence[Access]]) -> None:
        for accesses in steps:
            self._step(accesses)
        self.search.discharged.update(("bounds", "overflow", "disjoint"))

    def _step(self, accesses: Sequence[Access]) -> None:
        with self.search.working_on("bounds", "overflow", "disjoint"):
            touches = [access.touch(tagged("")) for access in accesses]
            for access, touch in zip(accesses, touches, strict=True):
                self._bounds(access, touch)
            self.search.integers.obligation = "overflow"
            for access, touch in zip(accesses, touches, strict=True):
                if access.stores:
                    touch.value()
            self.overflow(list(dict.fromkeys(c for touch in touches for c in touch.checks)))
            self.search.integers.obligation = "disjoint"
            for one, other in combinations_with_replacement(range(len(accesses)), 2):
                writes = accesses[one].stores or accesses[other].stores
                if writes and touches[one].buffer is touches[other].buffer:
                    self._disjoint(accesses[one], touches[one], accesses[other])

    def _bounds(self, access: Access, touch: Touch) -> None:
        what = f"a {'store' if access.stores else 'load'} is outside {touch.buffer.name}"
        bad = [*touch.given, negation(touch.buffer.owns(touch.digits))]
        self.search.exclude(
            "bounds", bad, always(what, access.line), f"the access at {access.line}"
        )

    def overflow(self, checks: Sequence[Check]) -> None:
        by_context: dict[Given, list[Check]] = {}
        for check in checks:
            by_context.setdefault(check.given, []).append(check)
        for given, group in by_context.items():

            def tell(model: Model, group: list[Check] = group) -> tuple[str, str]:
                first = next((c for c in group if not holds(c.fits, model)), group[0])
                return first.what, first.line

            bad = [*given, negation(every(check.fits for check in group))]
            self.search.exclude("overflow", bad, tell, f"the arithmetic at {group[-1].line}")

    def _disjoint(self, first: Access, one: Touch, second: Access) -> None:
        """`first` is not after `second` in the program."""
        other = second.touch(tagged("'"))
        if first == second:
            allowed = agree(one, other, one.variables)
        else:
            allowed = first.precedes(second, one, other)
        verbs = ["store" if access.stores else "load" for access in (first, second)]
        what = f"this {verbs[1]} meets the {verbs[0]} at {first.line}, in {one.buffer.name}"
        bad = [*one.given, *other.given, same(one.digits, other.digits), negation(allowed)]
        self.search.exclude(
            "disjoint", bad, always(what, second.line), f"{first.line}, {second.line}"
        )
