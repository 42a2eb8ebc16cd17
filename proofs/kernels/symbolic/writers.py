"""What an element holds after a launch, which needs the lane that writes it."""

from collections.abc import Sequence

from ropespec.proofs.kernels.expected import Index
from ropespec.proofs.kernels.formulas import at_least, equal, every, inside, negation, same, some
from ropespec.proofs.kernels.polynomial import ZERO, Poly, poly, unknown
from ropespec.proofs.kernels.symbolic.integers import Given, Integers
from ropespec.proofs.kernels.symbolic.memory import Access, Binding, Content, Touch, tagged
from ropespec.proofs.kernels.symbolic.reals import Real, either

_SOUGHT = "?"  # marks the names that a guess solves for


def overwritten(integers: Integers, before: Content, stores: Sequence[Access]) -> Content:
    """An element holds what a store gave it, or else what it held before.

    We guess at the lane of each store that writes it. Where a guess hits, that is the only writer,
    which is the obligation `disjoint`. Where all miss, any lane may have written it, or none. A
    bad guess so costs a proof, and never makes one.
    """

    def after_any_lane(digits: Index, given: Given) -> Real:
        name = f"store#{integers.fresh()}"
        which = unknown(name)
        cases = [equal(which, len(stores))]
        value = Real("unwritten", before(digits, given), cases[0])
        for number, store in enumerate(stores):
            touch = store.touch(tagged(f"#{integers.fresh()}"))
            cases.append(every([equal(which, number), *touch.given, same(touch.digits, digits)]))
            value = either(equal(which, number), Real("stored", store.line, touch.value()), value)
        integers.define(name, some(cases))
        return value

    def content(digits: Index, given: Given) -> Real:
        guesses = []
        for store in stores:
            lane = _Guess(integers, store.touch(tagged(_SOUGHT)), digits, given).binding()
            touch = store.touch(lane, given)
            own = [formula for formula in touch.given if formula not in given]
            if not integers.shows(
                given, negation(hit := every([*own, same(touch.digits, digits)]))
            ):
                guesses.append((hit, Real("stored", store.line, touch.value())))
        if integers.shows(given, some(hit for hit, _ in guesses)) and guesses:
            value = guesses.pop()[1]
        else:
            value = after_any_lane(digits, given)
        for hit, stored in guesses:
            value = either(hit, stored, value)
        return value

    return content


class _Guess:
    """At the lane that touches `target`, by reading each equation as a mixed radix."""

    def __init__(self, integers: Integers, touch: Touch, target: Index, given: Given) -> None:
        self._integers, self._touch, self._target, self._given = integers, touch, target, given
        self._known: dict[str, Poly] = {}

    def binding(self) -> Binding:
        equations = [*self._sequences(), *self._places()]
        # The kernel's own divisions, each with the names of its quotient and remainder.
        divisions = [
            (top - quotient * bottom - rest, {*quotient.names, *rest.names})
            for (top, bottom), (quotient, rest) in self._integers.divisions.items()
            if _SOUGHT in str(quotient)
        ]
        while True:
            ready = [term for term, parts in divisions if self._known.keys() >= parts]
            half = [term for term, parts in divisions if self._known.keys() & parts]
            choices = [*filter(self._unsolved, ready + equations)]
            if not (choices := choices or [*filter(self._unsolved, half)]):
                return lambda name: self._known.get(name + _SOUGHT, ZERO)
            self._solve(min(choices, key=lambda term: len(self._unsolved(term))))

    def _places(self) -> list[Poly]:
        """One equation for each axis, unless the kernel's address runs across axes."""
        touch = self._touch
        if {name for digit in touch.digits for name in digit.names} <= {*touch.address.names}:
            return [at - wanted for at, wanted in zip(touch.digits, self._target, strict=True)]
        return [touch.address - touch.buffer.address(self._target)]

    def _sequences(self) -> list[Poly]:
        """A packed token is found from the start of its sequence, which is that of the target."""
        integers, equations = self._integers, []
        for digit, wanted in zip(self._touch.digits, self._target, strict=True):
            for name in digit.names:
                tensor, index = integers.loads.get(name, ("", ()))
                if tensor == "cu_seqlens" and _size(weight := _weight(digit, name)) > 0:
                    sequence = integers.sequence_of(integers.divide(wanted, weight, self._given)[0])
                    self._known[name] = integers.loaded(tensor, (sequence,))
                    equations.append(index[0] - sequence)
        return equations

    def _unsolved(self, term: Poly) -> list[str]:
        return [name for name in term.names if _SOUGHT in name and name not in self._known]

    def _solved(self, term: Poly) -> Poly:
        return term.replace(lambda name: self._known.get(name, unknown(name)))

    def _solve(self, equation: Poly) -> None:
        integers, given, names = self._integers, self._given, self._unsolved(equation)
        weights = {
            name: self._solved(_weight(equation, name))
            for name in names
            # A block along an axis of size 1 is masked down to its first lane.
            if len(names) == 1 or not integers.shows(self._touch.given, equal(unknown(name), 0))
        }
        self._known |= dict.fromkeys(names, ZERO)
        rest, offset = -self._solved(equation), equation.terms.get((), 0)
        lower = sum((weight * unknown(name) for name, weight in weights.items()), poly(offset))
        for name in sorted(weights, key=lambda name: -abs(_size(weights[name]))):
            lower -= weights[name] * unknown(name)
            sign = 1 if _size(weights[name]) > 0 else -1
            weight = weights[name] * sign
            if _SOUGHT not in str(weight) and integers.shows(given, at_least(weight, 1)):
                # An offset that never carries into this place would only complicate its formula.
                small = offset > 0 and integers.shows(self._touch.given, inside(lower, 0, weight))
                times = integers.divide(rest + offset * small, weight, given)[0]
                # Written so, the parts add up to the target again without a solver.
                self._known[name], rest = times * sign, rest - times * weight


def _weight(term: Poly, name: str) -> Poly:
    parts = {m: factor for m, factor in term.terms.items() if name in m}
    return Poly({tuple(n for n in m if n != name): factor for m, factor in parts.items()})


def _size(term: Poly) -> int:
    """Its value when every unknown is large."""
    return term.at(dict.fromkeys(term.names, 2**20))
