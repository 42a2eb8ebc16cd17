"""The error budget for single numbers, worked from its clauses' words without their formulas.

A proof of soundness cannot notice a budget that grows. This second copy does.
"""

from dataclasses import dataclass
from math import exp, floor, hypot, log, log2, pi, sqrt

import exact
import numpy as np

ROUNDOFF = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
NORMAL = {"float64": 2.0**-1022, "float32": 2.0**-126, "float16": 2.0**-14, "bfloat16": 2.0**-126}


def compounded(total):
    return total / (1 - total)


@dataclass(frozen=True)
class Machine:
    """A profile, for data of one dtype. A stage is (roundoff, underflow error)."""

    dtype: str
    profile: str = "storage"
    given: str | None = None

    @property
    def u(self):
        return ROUNDOFF["float64" if self.profile == "exact-angle" else "float32"]

    @property
    def library(self):
        """In roundoffs: division, log, range reduction, and the absolute error of a sine."""
        return (4, 6, 3, 8) if self.profile == "fast-math" else (4, 2, 0, 0)

    @property
    def exponent(self):
        return self.library[0] + self.library[1] + 4

    @property
    def stages(self):
        """Loading, the table, arithmetic and storing."""
        table = "float32" if self.profile in ("exact-angle", "fp32") else self.dtype
        work = self.dtype if self.profile in ("storage", "fast-math") else "float32"
        source = self.given or ("float64" if self.profile == "exact-angle" else "float32")
        steps = (self.dtype, work), (source, table), (None, work), (work, self.dtype)
        found = []
        for old, new in steps:
            u = 0 if old and ROUNDOFF[new] <= ROUNDOFF[old] else ROUNDOFF[new]
            found.append((u, NORMAL[new] * (1 if self.profile == "fast-math" else u)))
        return found


def kappa(machine, config, pair, length):
    """The angle's relative error, in roundoffs."""
    division, logarithm, reduction, _ = machine.library
    width, base, keys = config["rotary_dim"], config["rope_theta"], config["rope_scaling"] or {}
    kind, s, e = keys.get("rope_type"), keys.get("factor"), 2 * pair / width
    ladder = 8 + division + e + machine.exponent * e * max(1, log(base)) + 3 * pair
    extra = 2 + division if kind in ("linear", "longrope", "proportional") else 0
    if kind == "ntk" and config.get("rope_dialect") == "vllm":
        extra = 9 + division + (e + 2 / width) * (2 + machine.exponent * log(s))
    elif kind in ("ntk", "dynamic"):
        alpha, its_error = s, 1
        if kind == "dynamic":
            first_term = s * length / config["max_position_embeddings"]
            alpha = first_term - (s - 1)
            its_error = ((5 + division) * first_term + 2 * s) / alpha + 2
        extra = e * (9 + width / (width - 2) * (its_error + 2 * machine.exponent * log(alpha)))
    elif kind in ("yarn", "llama3"):
        original, w = keys["original_max_position_embeddings"], base**-e
        if kind == "llama3":
            low, high, turns = (
                keys["low_freq_factor"],
                keys["high_freq_factor"],
                original * w / (2 * pi),
            )
            place = (high - turns) / (high - low)
            doubt = ((ladder + 4 + 2 * division) * turns + high) / (high - low)
            doubt += (division + 3 + (high + low) / (high - low)) * (1 + abs(place))
        else:
            assert not keys["truncate"]
            lo, hi = (width * log(original / (2 * pi * b)) / log(base**2) for b in (32, 1))
            place = (pair - lo) / (hi - lo)
            end = (5 + division) * width / log(base**2)
            end += (2 * logarithm + division + 3 + 1 / log(base)) * hi
            doubt = (division + 3) * abs(place) + end * (1 + 2 * abs(place)) / (hi - lo)
        t = min(1, max(0, place))
        doubt = max(0, doubt - abs(place - t) / machine.u) + 1 + 2 * t
        extra = 5 + division + doubt * (1 - 1 / s) / (1 - t + t / s)
    return ladder + extra + 2 + reduction


def phase(y, mate, drift):
    by_parts = abs(mate) * min(drift, 1) + abs(y) * min(drift**2 / 2, 2)
    return min(by_parts, hypot(y, mate) * min(drift, 2))


def amplitude_errors(machine, config, position, size):
    """The roundings that applying it takes, and the errors of A and of xPos's factor."""
    division, logarithm, _, _ = machine.library
    if xpos := config.get("rope_xpos"):
        power = abs(position - xpos["centre"]) / xpos["scale_base"]
        return 3, 0, (5 + division) * power + machine.exponent * abs(log(size)) + 9 + division
    return (0, 0, 0) if exact.amplitude(config) == 1 else (2, 13 + 2 * logarithm + division, 0)


def rotation(
    machine, u, v, cos, sin, drift=0.0, amplitude=(0, 0, 0), table_only=False, inherited=(0, 0)
):
    """Both channels' budgets, and the norm's."""
    loading, table, arithmetic, storing = machine.stages
    (roundings, of_a, of_z), size = amplitude, hypot(cos, sin)
    lift = 1 if machine.given else max(1, size)

    def half_ulp(stage, value):
        grain = value if roundings or not value else 2.0 ** floor(log2(value))
        return max(stage[0] * grain, stage[1] * lift)

    def entry(value):
        largest, relative = (
            min(size, abs(value) + size * drift),
            compounded((4 + of_a + of_z) * machine.u),
        )
        error = relative * largest + (1 + relative) * size * machine.library[3] * machine.u
        error *= not machine.given
        return largest, error + half_ulp(table, largest + error)

    outputs, phases, errors = (u * cos - v * sin, u * sin + v * cos), [], []
    data = list(zip((abs(u), abs(v)), inherited, strict=True))
    for inputs, (y, mate) in ((data, outputs), (data[::-1], outputs[::-1])):
        total, terms = 0, []
        for (x, off), (largest, error) in zip(inputs, map(entry, (cos, sin)), strict=True):
            loaded = 0 if table_only else off + min(x + off, half_ulp(loading, x + off))
            total += x * error + loaded * (largest + error)
            terms.append((x + loaded) * (largest + error))
        phases.append(phase(y, mate, drift))
        rounded = sum(half_ulp(arithmetic, term) for term in terms)
        rounded += half_ulp(arithmetic, abs(y) + phases[-1] + total + rounded)
        rounded *= not table_only
        total += rounded + compounded(roundings * arithmetic[0]) * (sum(terms) + rounded)
        total += roundings * arithmetic[1] * lift
        oracle = 3 * sum(terms) if machine.given else (8 + of_z) * size * (abs(u) + abs(v))
        errors.append(total + half_ulp(storing, abs(y) + phases[-1] + total) + oracle * 2.0**-53)
    norm = hypot(*errors) + hypot(*outputs) * 2.0**-51 + 2.0**-536
    return phases[0] + errors[0], phases[1] + errors[1], norm


def nearest(machine, u, v, cos, sin):
    """The first channel's bound, for a table that is given in the data's dtype."""
    _, table, arithmetic, storing = machine.stages
    cos_gap = 2 * abs(cos - 1) + table[1]
    product_gap = 2 * abs(u) * cos_gap + arithmetic[1]
    other = abs(v * sin)
    other += max(arithmetic[0] * 2.0 ** floor(log2(other)), arithmetic[1])
    sum_gap = 2 * (product_gap + other) + arithmetic[1]
    oracle = 3 * (abs(u * cos) + abs(v * sin)) * 2.0**-53
    return abs(u * cos - v * sin - u) + 2 * sum_gap + storing[1] + 2 * oracle


def shift(machine, config, pair, u, v, old, new):
    """The first channel's budget."""
    loading, table, arithmetic, storing = machine.stages
    roundings, of_a, _ = amplitude_errors(machine, config, 0, 1)
    omega, size = float(exact.frequency(config, pair, 0)), float(exact.amplitude(config))
    lift, norm = max(size, 1 / size) ** 2, hypot(u, v)
    relative = (4 + of_a + 2 * machine.library[3]) * machine.u + 2 * table[1] * lift
    relative = compounded(
        relative + loading[0] + table[0] + (2 + roundings) * arithmetic[0] + storing[0]
    )
    absolute = (
        (1 + relative) * lift * (2 * loading[1] + (3 + roundings) * arithmetic[1] + storing[1])
    )
    error = 0
    for _ in ("back", "forward"):
        error += sqrt(2) * (relative * (norm + error) + absolute)
    y = complex(u, v) * complex(exact.cos((new - old) * omega), exact.sin((new - old) * omega))
    drift = omega * (old + new) * compounded(kappa(machine, config, pair, 0) * machine.u)
    return phase(y.real, y.imag, drift) + error + 2.0**-50 * (abs(u) + abs(v))


def softmax(machine, query, keys, position, places, slope, heads, scale):
    """For each key: its score, that score's error, its weight, the error of its mass's logarithm,
    and the size of its score's terms. The query and each key are lists of (value, budget)."""
    u, eta = machine.stages[2]
    width, count, fine = len(query), len(keys), min(u, 2.0**-24)
    scores, errors, sizes = [], [], []
    for key, place in zip(keys, places, strict=True):
        pairs = list(zip(query, key, strict=True))
        largest = scale * sum((abs(q) + dq) * (abs(k) + dk) for (q, dq), (k, dk) in pairs)
        inherited = scale * sum(dq * abs(k) + abs(q) * dk + dq * dk for (q, dq), (k, dk) in pairs)
        bias = slope * max(position, place)
        of_bias = compounded(3 * u + (8 + 8 * machine.exponent + 3 * heads) * fine) * bias
        underflow = 2 * eta * (1 + sum(1 + abs(q) + dq + abs(k) + dk for (q, dq), (k, dk) in pairs))
        rounding = compounded(7 * u + (width + 8) * fine) * (largest + bias + of_bias)
        scores.append(
            scale * sum(q * k for (q, _), (k, _) in pairs) - slope * abs(position - place)
        )
        errors.append(inherited + rounding + max(1, scale) * underflow + of_bias)
        sizes.append(largest + bias)
    weights = [exp(score) / sum(map(exp, scores)) for score in scores]
    of_masses = [
        error
        + compounded(u + 6 * fine) * (max(scores) - score + 2 * max(errors))
        + compounded(u + 8 * (count + 1) * fine)
        for score, error in zip(scores, errors, strict=True)
    ]
    return scores, errors, weights, of_masses, sizes


def attention(machine, query, keys, values, position, places, slope, heads, scale):
    """One output and its budget, from the keys that the query sees."""
    loading, _, (u, eta), storing = machine.stages
    width, count, fine = len(query), len(keys), min(u, 2.0**-24)
    *_, weights, errors, sizes = softmax(
        machine, query, keys, position, places, slope, heads, scale
    )
    output = sum(w * value for w, value in zip(weights, values, strict=True))
    each = list(zip(weights, errors, values, strict=True))
    least = sum(w * exp(-error) for w, error, _ in each)
    moved = sum(w * (exp(error) - 1) * abs(value - output) for w, error, value in each) / least
    mean = min(
        sum(w * exp(error) * abs(value) for w, error, value in each) / least, max(map(abs, values))
    )
    budget = min(moved, max(abs(value - output) for value in values))
    budget += (
        compounded(loading[0] + 5 * u + (4 * count + machine.library[0]) * fine + storing[0]) * mean
    )
    budget += 2 * (loading[1] + eta) * sum(1 + abs(value) + mean for value in values) + storing[1]
    return output, budget + (width + count + 8) * (1 + max(sizes)) * mean * 2.0**-51


def attention_gradients(machine, queries, keys, values, upstreams, scale):
    """[value, budget] for the first channel of each of d_query, d_key and d_value.

    Each query is of another head, and sees every key. The results are of the last query, and of
    each key in turn.
    """
    loading, _, (u, eta), _ = machine.stages
    division, logarithm, _, _ = machine.library
    width, n, heads = len(keys[0]), len(keys), len(queries)
    fine, tiny = min(u, 2.0**-24) + 2.0**-53, loading[1] + eta + 2.0**-126
    last = loading[0] + 8 * fine
    shared = last + heads * fine + (heads - 1) * u
    of_query = compounded(7 * u + n * fine + last)
    of_key, of_value = compounded(12 * u + shared), compounded(3 * u + shared)
    d_keys = np.tile([0, heads * 5 * tiny], (n, 1))
    d_values = np.tile([0, heads * 3 * tiny], (n, 1))
    k, dk = np.array(keys)[:, 0].T
    for query, g in zip(queries, upstreams, strict=True):
        found = softmax(machine, query, keys, 0, [0] * n, 0, heads, scale)
        scores, errors, w, of_masses, sizes = map(np.array, found)
        total = compounded(3 * u + (2 * n + division) * fine)
        total += compounded((logarithm + 6) * fine) * (abs(max(scores)) + max(errors) + log(n))
        total += (width + 8) * (1 + max(sizes)) * 2.0**-51
        high = w * np.exp(of_masses + total) / (w @ np.exp(-of_masses))
        low = w * np.exp(-of_masses - total) / (w @ np.exp(of_masses))
        w_err = np.maximum(high - w, w - low) + 2 * tiny
        w_max = w + w_err

        dp, terms = values @ g, abs(values) @ abs(g)
        dp_err = compounded(2 * loading[0] + 3 * u + width * fine) * terms
        dp_err += tiny * n * (1 + width + sum(abs(g)) + abs(values).sum(1))
        of_output = compounded(5 * u + (4 * n + division) * fine)
        rounded = w_max @ (dp_err + of_output * (terms + dp_err)) + tiny * n * sum(abs(dp) + dp_err)
        delta, delta_err = w @ dp, w_err @ abs(dp) + rounded
        ds = w * (dp - delta)
        own = compounded(4 * (u + fine)) * w_max * (abs(dp) + dp_err + abs(delta) + delta_err)
        own += 2 * tiny * (1 + 1 / scale)
        ds_err = w_err * abs(dp - delta) + w_max * (dp_err + delta_err) + own
        stray = (scores >= max(scores) - 2 * max(errors)) * (2 * rounded + sum(own))
        underflow = tiny * (1 + scale) * (3 + abs(ds) + ds_err)

        (q, dq), k_max = query[0], abs(k) + dk
        spread = (ds_err * (1 + of_query) + of_query * abs(ds)) @ k_max + abs(ds) @ dk
        spread += (1 + of_query) * max(stray * k_max)
        d_query = [scale * ds @ k, scale * spread + sum(underflow)]
        spread = ((ds_err + stray) * (1 + of_key) + of_key * abs(ds)) * (abs(q) + dq) + abs(ds) * dq
        d_keys += np.transpose([scale * ds * q, scale * spread + underflow])
        d_values += np.transpose([w * g[0], (w_err + of_value * w_max) * abs(g[0])])
    return [d_query, *d_keys, *d_values]
