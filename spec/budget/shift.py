"""The budget for moving a cached key, which may take two rotations."""

from sympy import sqrt

from ropespec.spec.budget.angle import D, compound, eps_angle, kappa, rho
from ropespec.spec.budget.rounding import (
    COMPUTE,
    LOAD,
    STORE,
    TABULATE,
    E,
    E_oracle,
    k_trig,
    k_trig_abs,
    kappa_a,
    lift,
    n_amp,
)
from ropespec.spec.clause import Clause
from ropespec.spec.notation import greatest, real, size
from ropespec.spec.rotation import A, omega, p, p_old

turn_relative = real("turn_relative", "one rotation's error in a channel, per unit of the norm")
turn_absolute = real("turn_absolute", "one rotation's underflow error in a channel")
E_undo = real("E_undo", "the norm of the pair's error after the first rotation")

SHIFT_BUDGET = Clause(
    "budget.shift",
    "A key may be turned back by its old position and then on by its new one, so both angles' "
    "errors count, and the rounding of both rotations. A rotation keeps the norm of the error "
    "that it is given. Either one may use a table with the amplitude in it and divide that out.",
    {
        D: omega * (size(p) + size(p_old)) * compound(kappa * eps_angle),
        lift: greatest(A, 1 / A) ** 2,
        turn_relative: compound(
            (k_trig + kappa_a + 2 * k_trig_abs) * eps_angle
            + LOAD.eps
            + TABULATE.eps
            + 2 * TABULATE.eta * lift
            + (2 + n_amp) * COMPUTE.eps
            + STORE.eps
        ),
        turn_absolute: (1 + turn_relative)
        * lift
        * (2 * LOAD.eta + (3 + n_amp) * COMPUTE.eta + STORE.eta),
        E_undo: sqrt(2) * (turn_relative * rho + turn_absolute),
        E: E_undo + sqrt(2) * (turn_relative * (rho + E_undo) + turn_absolute) + E_oracle,
    },
)
