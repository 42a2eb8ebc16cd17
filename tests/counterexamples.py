"""Looks for a point at which a changed claim fails, by hill climbing from the corners.

A budget is tight only where every error is at its bound, which random points and solvers both
miss. So each symbol is placed within the range that the assumptions leave it.
"""

from collections import defaultdict
from math import inf
from random import Random

import sympy
from flint import arb, fmpq

from ropespec.proofs.solving.evaluate import Undecided, _Evaluation, _precision, holds

SIZES = [fmpq(0), fmpq(1), fmpq(-1), fmpq(3), fmpq(3, 2), fmpq(48)]
SIZES += [fmpq(2) ** k for k in (-60, -40, -24, -16, -10, -6, -3, -1, 1, 3, 6, 10, 20)]
# A symbol is at one end of its range, or else as near as the range allows to a value.
ENDS = ["least", "most"]
RESTART = 500


def ranges(claim):
    """For each symbol, the assumptions that bound it: an end of its range, and a formula."""
    found = defaultdict(list)
    for part in (part for given in claim.given for part in sympy.And.make_args(given)):
        if not isinstance(part, sympy.Le | sympy.Ge):
            continue
        if isinstance(part.lts, sympy.Abs):
            inner, bound = part.lts.args[0], part.gts
            free = [s for s in sympy.Add.make_args(inner) if s.is_Symbol and s not in claim.where]
            if free and not bound.has(symbol := free[0]):
                rest = inner - symbol
                found[symbol] += [("least", -bound - rest), ("most", bound - rest)]
        elif part.lhs.is_Symbol and part.lhs not in claim.where and not part.rhs.has(part.lhs):
            found[part.lhs].append(("most" if isinstance(part, sympy.Le) else "least", part.rhs))
    return found


class Placing(_Evaluation):
    """Gives each symbol its value when that is first needed."""

    def __init__(self, claim, limits, choices):
        super().__init__(dict(claim.where))
        self.limits, self.choices, self.placed, self.waiting = limits, choices, {}, set()

    def _compute(self, term):
        if term not in self.choices:
            value = super()._compute(term)
            # As a rational, a number of that size would not fit in memory.
            if isinstance(value, arb) and value.is_finite() and abs(value.mid().man_exp()[1]) > 999:
                raise Undecided
            return value
        if term in self.waiting:
            raise Undecided
        self.waiting.add(term)
        choice = self.choices[term]
        ends = {"least": [], "most": []}
        for end, formula in self.limits.get(term, ()):
            ends[end].append(inside(self(formula), end))
        if isinstance(choice, str):
            choice = (ends[choice] or [fmpq(1)])[0]
        value = min([max([choice, *ends["least"]]), *ends["most"]])
        self.placed[term] = fmpq(value.floor()) if term.is_integer else value
        return self.placed[term]


def inside(value, end):
    """A rational just inside the range."""
    if isinstance(value, fmpq):
        return value
    ball = value * arb(1, 2.0**-100)
    return (ball.upper() if end == "least" else ball.lower()).fmpq()


def margin(goal, value_of):
    """Below 0 where the goal fails."""
    if isinstance(goal, sympy.And):
        return min(margin(part, value_of) for part in goal.args)
    if isinstance(goal, sympy.Le | sympy.Ge):
        return float(value_of(goal.gts) - value_of(goal.lts))
    return inf if value_of(goal) else -inf


def distance(original, claim, limits, choices):
    """The room that the original claim has, over what the change takes from it; and the point."""
    placing = Placing(claim, limits, choices)
    try:
        after = margin(claim.goal, placing)
        if not all(map(placing, claim.given)):
            return None, {}
        point = {symbol: placing(symbol) for symbol in choices}
        before = _Evaluation(dict(original.where))
        before._known.update(point)
        room = 0 if after < 0 else margin(original.goal, before)
    except (Undecided, ZeroDivisionError):
        return None, {}
    return -1 if after < 0 else room / (room - after) if room > after else inf, point


def inputs_of(*claims):
    terms = [term for c in claims for term in (c.goal, *c.given, *c.where.values())]
    defined = {symbol for claim in claims for symbol in claim.where}
    return sorted(set().union(*(term.free_symbols for term in terms)) - defined, key=str)


def counterexample(original, claim, steps, starts):
    """A point that exact arithmetic confirms, or None. `starts` keeps what worked before."""
    random, limits, inputs = Random(0), ranges(claim), inputs_of(original, claim)
    near = {symbol: sympy.Rational(claim.near.get(symbol, 1)) for symbol in inputs}
    first = {symbol: fmpq(value.p, value.q) for symbol, value in near.items()}
    # Errors start at their bounds, so that they follow when an input moves.
    cornered = first | {s: "most" for s in inputs if len(limits.get(s, ())) > 1 and first[s] > 0}
    waiting = [
        first,
        cornered,
        *(first | {s: v for s, v in c.items() if s in first} for c in starts),
    ]
    best, least = first, inf
    with _precision():
        for step in range(steps + len(waiting)):
            if not waiting and step % RESTART == 0:
                best, least = cornered, inf
            choices = waiting.pop() if waiting else best | change(random, inputs, limits)
            away, point = distance(original, claim, limits, choices)
            if away is not None and away <= least:
                best, least = choices, away
            if away == -1:
                exact = {s: sympy.Rational(int(v.p), int(v.q)) for s, v in point.items()}
                if holds(sympy.And(*claim.given, sympy.Not(claim.goal)), exact, claim.where):
                    starts.append(choices)
                    return exact
    return None


def change(random, inputs, limits):
    def pick(values):
        return values[int(random.random() * len(values))]  # stable across Pythons

    symbols = [pick(inputs) for _ in range(pick([1, 1, 1, 2, 3]))]
    return {s: pick(ENDS if s in limits and random.random() < 0.6 else SIZES) for s in symbols}
