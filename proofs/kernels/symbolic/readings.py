"""Integers that Python reads from positions, offsets or cu_seqlens, and its branches on them.

Where the preconditions settle a branch, as they do an assertion that positions are in the cache,
it is simply taken. Otherwise each way is a range of its own, as for a branch on a size: the truth
of the call's n-th such condition is an unknown, which the solver picks as it picks the sizes.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import count
from typing import Any

import sympy
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.formulas import Formula, Model, at_least, holds, negation
from ropespec.proofs.kernels.polynomial import Poly, unknown
from ropespec.proofs.kernels.symbolic.integers import Integers, spelt


class Readings(ShapeEnv):
    """torch's record of symbolic sizes, which leaves conditions on what was read to us."""

    def __init__(
        self, integers: Integers, hints: Model, aside: Callable[[], AbstractContextManager[None]]
    ) -> None:
        super().__init__(duck_shape=False)
        self._integers, self._hints, self._aside = integers, hints, aside
        self.terms: dict[sympy.Symbol, Poly] = {}  # for each size, and each integer that was read
        self.ways: dict[Formula, str] = {}  # those that were open and were taken, each in words
        self._read: set[sympy.Symbol] = set()
        self._conditions = count()

    def fixed(self) -> set[str]:
        """The sizes that a branch has left with one value."""
        known = [symbol for symbol, value in self.replacements.items() if value.is_Integer]
        return {str(self.terms[symbol]) for symbol in known if symbol not in self._read}

    def integer(self, value: Poly) -> Any:
        if value.constant is not None:
            return int(value.constant)
        symbolic = self.create_unbacked_symint()
        self._read.add(symbolic.node.expr)
        self.terms[symbolic.node.expr] = value
        return symbolic

    def truth(self, condition: Formula) -> bool:
        way = at_least(unknown(f"way{next(self._conditions)}"), 1)
        for answer, claim in ((True, condition), (False, negation(condition))):
            if self._integers.shows((), claim):
                return answer
        answer = holds(way, self._hints)
        way, claim = (way, condition) if answer else (negation(way), negation(condition))
        self._integers.facts.append(claim)
        self.ways[way] = spelt(claim)
        return answer

    def evaluate_expr(self, orig_expr: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._read.isdisjoint(orig_expr.free_symbols):
            return super().evaluate_expr(orig_expr, *arguments, **keywords)
        with self._aside():
            if isinstance(orig_expr, sympy.Expr):
                raise NotUnderstood("Python needs the very value of an integer in a tensor")
            return sympy.sympify(self.truth(self._integers.condition(orig_expr, self.terms)))

    def guard_or_defer_runtime_assert(  # type: ignore[override]
        self, orig_expr: Any, *arguments: Any, **keywords: Any
    ) -> bool:
        if self._read.isdisjoint(orig_expr.free_symbols):
            return super().guard_or_defer_runtime_assert(orig_expr, *arguments, **keywords)
        return bool(self.evaluate_expr(orig_expr))
