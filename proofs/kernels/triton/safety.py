"""The obligations that do not depend on values: grid, bounds, overflow and disjoint."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

from ropespec.proofs.kernels.formulas import (
    Formula,
    Model,
    equal,
    every,
    holds,
    inside,
    negation,
    same,
    some,
)
from ropespec.proofs.kernels.polynomial import Poly
from ropespec.proofs.kernels.triton.integers import Given
from ropespec.proofs.kernels.triton.memory import Access, Check, Touch, flat, tagged
from ropespec.proofs.kernels.triton.program import Lanes, Launch
from ropespec.proofs.kernels.triton.search import CounterexampleSearch, Telling
from ropespec.spec.storage.memory import GRID_LIMITS


@dataclass(frozen=True)
class Safety:
    search: CounterexampleSearch

    def grids(self, launches: Iterable[Launch]) -> None:
        with self.search.working_on("grid"):
            for launch in launches:
                for axis, (size, most) in enumerate(zip(launch.grid, GRID_LIMITS, strict=True)):
                    told = (f"axis {axis} of the grid has {size} programs", launch.line)
                    bad = [negation(inside(size, 0, most + 1))]
                    self.search.exclude("grid", bad, _always(told), told[0])
            self.search.discharged.add("grid")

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
            self._overflow(list(dict.fromkeys(c for touch in touches for c in touch.checks)))
            self.search.integers.obligation = "disjoint"
            for one, other in combinations_with_replacement(range(len(accesses)), 2):
                writes = accesses[one].stores or accesses[other].stores
                if writes and touches[one].buffer is touches[other].buffer:
                    self._disjoint(accesses[one], touches[one], accesses[other])

    def _bounds(self, access: Access, touch: Touch) -> None:
        what = f"a {'store' if access.stores else 'load'} is outside {touch.buffer.name}"
        bad = [*touch.given, negation(touch.buffer.owns(touch.digits))]
        self.search.exclude(
            "bounds", bad, _always((what, access.line)), f"the access at {access.line}"
        )

    def _overflow(self, checks: Sequence[Check]) -> None:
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
        self.search.exclude(
            "disjoint", bad, _always((what, second.line)), f"{first.line}, {second.line}"
        )


def _always(told: tuple[str, str]) -> Telling:
    return lambda model: told


def _lane(access: Lanes, touch: Touch) -> Poly:
    index = [value for name, value in touch.variables.items() if name.startswith("lane")]
    return flat(index, access.op.shape)
