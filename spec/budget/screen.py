"""Floors under the budgets. They take a few operations for each element, where budgets take 60."""

from sympy import sqrt

from ropespec.spec.budget.angle import D, y, y_mate
from ropespec.spec.budget.rounding import (
    COMPUTE,
    STORE,
    cos_err,
    cos_max,
    sin_err,
    sin_max,
    x,
    x_mate,
)
from ropespec.spec.clause import Clause
from ropespec.spec.notation import binade, least, real, size

per_x = real("per_x", "the least that each unit of x adds to E")
per_mate = real("per_mate", "the least that each unit of x_mate adds to E")
per_y_mate = real("per_y_mate", "the least that each unit of y_mate adds to the phase's error")
E_floor = real("E_floor", "a lower bound on E")
E_mate_floor = real("E_mate_floor", "E_floor for the other channel of the pair")
budget_floor = real("budget_floor", "a lower bound on the budget")
norm_floor = real("norm_floor", "a lower bound on the norm's budget")

SCREEN = Clause(
    "budget.screen",
    "A result within these floors is within its budgets, which then need not be computed. The "
    "floors never fail anything: a result outside them is judged by the budgets themselves.",
    {
        per_x: cos_err + COMPUTE.eps * cos_max / 2,
        per_mate: sin_err + COMPUTE.eps * sin_max / 2,
        per_y_mate: least(D, 1),
        E_floor: size(x) * per_x
        + size(x_mate) * per_mate
        + (COMPUTE.eps + STORE.eps) * binade(size(y)),
        budget_floor: size(y_mate) * per_y_mate + E_floor,
        norm_floor: sqrt(E_floor**2 + E_mate_floor**2),
    },
)
