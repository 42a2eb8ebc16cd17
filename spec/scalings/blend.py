"""What YaRN and llama3 share: fast pairs are kept, slow ones interpolated, with a ramp between."""

from sympy import Eq, pi

from ropespec.spec.budget.angle import eps_angle, k_div, kappa_s, kappa_w
from ropespec.spec.clause import Clause
from ropespec.spec.notation import clamp, either, greatest, real, size
from ropespec.spec.rotation import omega, w
from ropespec.spec.scalings.base import L, s

ramp = real("ramp", "the pair's place on the ramp, which runs from 0 to 1")
t = real("t", "the share of the frequency that is interpolated")
turns = real("turns", "the turns that the unscaled pair makes in L positions")
low = real("low", "the turns below which a pair is wholly interpolated")
high = real("high", "the turns above which a pair is kept")
ramp_err = real("ramp_err", "the absolute error of the place on the ramp, in roundoffs")

BLEND = Clause(
    "scaling.blend",
    "A frequency is a mix of itself and its linearly scaled self.",
    {t: clamp(ramp), omega: w * (1 - t + t / s)},
)

TURNS_RAMP = Clause(
    "scaling.turns-ramp",
    "The ramp is linear in the turns that a pair makes in the original context. This is llama3's "
    "ramp, and the one in the YaRN paper. Where its ends meet it is a step.",
    {
        turns: L * w / (2 * pi),
        ramp: either(Eq(high, low), either(turns > high, 0, 1), (high - turns) / (high - low)),
    },
)

BLEND_BUDGET = Clause(
    "budget.blend",
    "Mixing takes five roundings and a division. An error in t moves the frequency by "
    "w (1 - 1/s) times as much. That error is the ramp's, less the pair's distance outside the "
    "ramp, and up to three roundings from taking complements.",
    {
        kappa_s: 5
        + k_div
        + (greatest(0, ramp_err - size(ramp - t) / eps_angle) + 1 + 2 * t)
        * size(1 - 1 / s)
        * w
        / omega
    },
)

TURNS_RAMP_BUDGET = Clause(
    "budget.turns-ramp",
    "The turns inherit the frequency's error, with four roundings and two divisions by way of "
    "the wavelength. The ramp's ends are rounded, subtracted and divided by. No pair is taken to "
    "lie within rounding of a step.",
    {
        ramp_err: either(
            Eq(high, low),
            0,
            ((kappa_w + 4 + 2 * k_div) * turns + high) / (high - low)
            + (k_div + 3 + (high + low) / (high - low)) * (1 + size(ramp)),
        )
    },
)
