"""Evaluation of index formulas over int64 arrays, in which a quotient is never a float."""

import operator
from functools import reduce
from types import MappingProxyType

import numpy as np
from sympy import Expr, floor

from ropespec.oracle.evaluate.arrays import Arrays
from ropespec.oracle.evaluate.interpreter import Interpreter, Step


class Indices(Interpreter):
    rules = MappingProxyType(
        {
            "Add": lambda *terms: reduce(operator.add, terms),
            "Mul": lambda *terms: reduce(operator.mul, terms),
            "Mod": np.mod,
            "StrictLessThan": np.less,
            "StrictGreaterThan": np.greater,
        }
    )

    @classmethod
    def application(cls, expression: Expr, arguments: list[Step]) -> Step:
        if not isinstance(expression, floor):
            return super().application(expression, arguments)
        top, bottom = map(cls.step, expression.args[0].as_numer_denom())
        return lambda self: top(self) // bottom(self)

    @classmethod
    def constant(cls, expression: Expr) -> Step:
        return lambda self: (
            bool(expression) if expression.is_Boolean else operator.index(expression)
        )

    @classmethod
    def choice(cls, branches: list[tuple[Step, Step]]) -> Step:
        return Arrays.choice(branches)
