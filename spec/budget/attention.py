"""The budget for attention: the rotations' budgets, carried through the score and the softmax."""

from sympy import Eq, Rational, exp

from ropespec.spec.attention import (
    attended,
    key,
    p_k,
    p_q,
    peak,
    query,
    scale,
    score,
    slope,
    value,
    visible,
    weight,
)
from ropespec.spec.budget.angle import compound, k_div, k_exponent, k_pow
from ropespec.spec.budget.rounding import COMPUTE, LOAD, STORE, budget
from ropespec.spec.clause import Clause
from ropespec.spec.notation import (
    either,
    greatest,
    least,
    max_keys,
    real,
    size,
    sum_channels,
    sum_keys,
)
from ropespec.spec.rotation import d
from ropespec.spec.storage.layout import H

query_err = real("query_err", "the budget of the rotated query's channel")
key_err = real("key_err", "the budget of the rotated key's channel")

eps_sum = real("eps_sum", "the unit roundoff of an accumulator: float32's, or a finer one")
n_keys = real("n_keys", "the number of keys that the query sees")
dot_max = real("dot_max", "a bound on the scaled sum of the products' magnitudes")
bias_max = real("bias_max", "a bound on the terms that the bias is formed from")
bias_err = real("bias_err", "the error of the bias")
score_err = real("score_err", "the error of the score")
drop_max = real("drop_max", "a bound on the computed score's distance from the computed peak")
mass_err = real("mass_err", "the error of the logarithm of the key's mass")
mass_least = real("mass_least", "the least total of the computed masses, over the exact total")
E_weights = real("E_weights", "the output's error that is due to the masses")
value_max = real("value_max", "a bound on the mean of the values' magnitudes")

# e^64 times any weight that matters is past every value, and keeps the bound finite.
_HOPELESS = 64

SCORE_BUDGET = Clause(
    "budget.score",
    "The rotations' errors carry into the dot product. In the arithmetic format, the scale may "
    "be rounded and applied to both operands (4), and each product, the sum and the addition of "
    "a bias may be rounded (3). The d terms accumulate in float32, and the scale is a power. "
    "A scale above 1 enlarges an underflow that comes before it.",
    {
        eps_sum: least(COMPUTE.eps, Rational(1, 2**24)),
        dot_max: scale * sum_channels((size(query) + query_err) * (size(key) + key_err)),
        bias_max: 0,
        bias_err: 0,
        score_err: scale * sum_channels(query_err * (size(key) + key_err) + size(query) * key_err)
        + compound(7 * COMPUTE.eps + (d + k_pow) * eps_sum) * (dot_max + bias_max + bias_err)
        + 2
        * COMPUTE.eta
        * greatest(1, scale)
        * (1 + sum_channels(1 + size(query) + query_err + size(key) + key_err))
        + bias_err,
    },
)

ALIBI_BUDGET = Clause(
    "budget.alibi",
    "A slope is a power of two with an exponent of at most 8, or a running product over the "
    "heads. The softmax ignores a common term, so the bias may be the slope times the key's "
    "position, with both factors and the product in the arithmetic format.",
    {
        bias_max: slope * greatest(size(p_q), size(p_k), size(p_q - p_k)),
        bias_err: compound(3 * COMPUTE.eps + (k_pow + 8 * k_exponent + 3 * H) * eps_sum) * bias_max,
    },
)

SOFTMAX_BUDGET = Clause(
    "budget.softmax",
    "Subtracting the peak, exp, and an online softmax's rescaling at each key add to the error "
    "of each mass's logarithm. Masses that are off by those factors move the mean towards or "
    "away from each value. After that the total, its reciprocal, the weights, the products and "
    "their sum may be rounded (5), and both sums accumulate and are rescaled at each key.",
    {
        n_keys: sum_keys(visible),
        drop_max: size(score - peak) + 2 * max_keys(either(Eq(visible, 1), score_err, 0)),
        mass_err: least(
            _HOPELESS,
            score_err
            + compound(COMPUTE.eps + 6 * eps_sum) * drop_max
            + compound(COMPUTE.eps + (n_keys + 1) * k_pow * eps_sum),
        ),
        mass_least: sum_keys(weight * exp(-mass_err)),
        E_weights: least(
            sum_keys(weight * (exp(mass_err) - 1) * size(value - attended)) / mass_least,
            max_keys(visible * size(value - attended)),
        ),
        value_max: least(
            sum_keys(weight * exp(mass_err) * size(value)) / mass_least,
            max_keys(visible * size(value)),
        ),
        budget: E_weights
        + compound(LOAD.eps + 5 * COMPUTE.eps + (4 * n_keys + k_div) * eps_sum + STORE.eps)
        * value_max
        + 2 * (LOAD.eta + COMPUTE.eta) * sum_keys(visible * (1 + size(value) + value_max))
        + STORE.eta
        + (d + n_keys + 8) * (1 + max_keys(visible * (dot_max + bias_max))) * value_max / 2**51,
    },
)

ATTENTION_BUDGET = (SCORE_BUDGET, SOFTMAX_BUDGET)
