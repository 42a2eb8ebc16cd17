"""Memory for all sizes at once: what a buffer holds is a function of an element's index."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ropespec.proofs.kernels.expected import Index
from ropespec.proofs.kernels.polynomial import ZERO, Poly, unknown
from ropespec.proofs.kernels.solver import (
    Formula,
    equal,
    every,
    implies,
    inside,
    negation,
    same,
    some,
)
from ropespec.proofs.kernels.triton.integers import Given, Integers, also
from ropespec.proofs.kernels.triton.reals import Real, either

# Gives a `Real`, or a polynomial if the buffer holds integers.
Content = Callable[[Index, Given], Any]
# Gives the term that stands for a program id, a loop's count or a lane, by its name.
Binding = Callable[[str], Poly]


@dataclass(frozen=True, eq=False)
class Buffer:
    """A dense block. An element's digits are its index in it, and `box` says which are owned."""

    name: str
    extents: Index
    box: tuple[tuple[Poly, Poly], ...]
    whole: bool  # whether it holds integers

    def digits(self, integers: Integers, address: Poly, given: Given) -> Index:
        digits = []
        for extent in self.extents[:0:-1]:
            address, digit = integers.divide(address, extent, given)
            digits.append(digit)
        return (address, *digits[::-1])

    def owns(self, digits: Index) -> Formula:
        return every(inside(digit, *ends) for digit, ends in zip(digits, self.box, strict=True))


@dataclass(frozen=True)
class View:
    """A tensor, with what its buffer held at one moment."""

    buffer: Buffer
    offset: Poly
    shape: Index
    strides: Index
    content: Content = field(compare=False)

    def digits(self, integers: Integers, index: Index, given: Given) -> Index:
        steps = (at * stride for at, stride in zip(index, self.strides, strict=True))
        return self.buffer.digits(integers, sum(steps, self.offset), given)

    def read(self, integers: Integers, index: Index, given: Given) -> Any:
        return self.content(self.digits(integers, index, given), given)


@dataclass(frozen=True)
class Check:
    """An integer that must fit its type, wherever `given` holds."""

    given: Given
    fits: Formula
    what: str
    line: str


@dataclass(frozen=True)
class Touch:
    """One lane of one load or store. It takes place exactly where `given` holds."""

    buffer: Buffer
    given: Given
    digits: Index
    variables: Mapping[str, Poly]
    value: Callable[[], Real]
    checks: Sequence[Check] = ()  # complete once the value has been asked for


class Access(Protocol):
    @property
    def line(self) -> str: ...

    @property
    def stores(self) -> bool: ...

    def touch(self, binding: Binding, given: Given = ()) -> Touch: ...


def tagged(tag: str) -> Binding:
    return lambda name: unknown(name + tag)


def overwritten(integers: Integers, before: Content, stores: Sequence[Access]) -> Content:
    """An element holds what any store to it gave, or else what it held before.

    That no store reaches it is weakened to: the lane that we guess at does not. A bad guess so
    costs a proof, and never makes one.
    """

    def content(digits: Index, given: Given) -> Real:
        name = f"store#{integers.fresh()}"
        which, cases, missed = unknown(name), [], []
        value = Real("unwritten", before(digits, given))
        for number, store in enumerate(stores):
            touch = store.touch(tagged(f"#{integers.fresh()}"))
            cases.append(every([equal(which, number), *touch.given, same(touch.digits, digits)]))
            value = either(equal(which, number), Real("stored", store.line, touch.value()), value)
            guess = store.touch(_inverse(integers, store.touch(tagged("?")), digits, given), given)
            own = [formula for formula in guess.given if formula not in given]
            missed.append(negation(every([*own, same(guess.digits, digits)])))
        cases.append(every([equal(which, len(stores)), *missed]))
        integers.define(name, implies(every(given), some(cases)))
        return value

    return content


def _inverse(integers: Integers, touch: Touch, target: Index, given: Given) -> Binding:
    """A guess at the lane that touches `target`, by reading each equation as a mixed radix."""
    known: dict[str, Poly] = {}
    equations = [digit - wanted for digit, wanted in zip(touch.digits, target, strict=True)]
    definitions = [
        (top - quotient * bottom - rest, (*quotient.names, *rest.names))
        for (top, bottom), (quotient, rest) in integers.divisions.items()
        if "?" in str(quotient)
    ]

    def unsolved(term: Poly) -> list[str]:
        return [name for name in term.names if "?" in name and name not in known]

    def solved(term: Poly) -> Poly:
        return term.replace(lambda name: known.get(name, unknown(name)))

    # A packed token is found from the start of its sequence, which is that of the target.
    for digit, wanted in zip(touch.digits, target, strict=True):
        for name in digit.names:
            if integers.loads.get(name, ("",))[0] == "cu_seqlens":
                sequence = integers.sequence_of(wanted)
                known[name] = integers.loaded("cu_seqlens", (sequence,))
                equations.insert(0, integers.loads[name][1][0] - sequence)
    while True:
        ready = [term for term, parts in definitions if known.keys() >= set(parts)]
        half = [term for term, parts in definitions if known.keys() & set(parts)]
        choices = [term for term in (*ready, *equations) if unsolved(term)]
        if not (choices := choices or [term for term in half if unsolved(term)]):
            return lambda name: known.get(f"{name}?", ZERO)
        equation = min(choices, key=lambda term: len(unsolved(term)))
        weights = {name: solved(_weight(equation, name)) for name in unsolved(equation)}
        known |= dict.fromkeys(weights, ZERO)
        rest = -solved(equation)
        for name in sorted(weights, key=lambda name: -abs(_size(weights[name]))):
            weight = weights[name] * (1 if _size(weights[name]) > 0 else -1)
            if "?" not in str(weight) and integers.shows(given, inside(ZERO, 0, weight)):
                times, rest = integers.divide(rest, weight, given)
                known[name] = times if weight == weights[name] else -times


def _weight(term: Poly, name: str) -> Poly:
    parts = {m: factor for m, factor in term.terms.items() if name in m}
    return Poly({tuple(n for n in m if n != name): factor for m, factor in parts.items()})


def _size(term: Poly) -> int:
    """Its value when every unknown is large."""
    return term.at(dict.fromkeys(term.names, 2**20))


@dataclass(frozen=True)
class Assignment:
    """A write by torch into a view."""

    integers: Integers
    view: View
    source: Content  # by the view's own index
    line: str
    stores = True

    def touch(self, binding: Binding, given: Given = ()) -> Touch:
        variables, given = ranging(self.view.shape, "index", binding, given)
        index = tuple(variables.values())
        digits = self.view.digits(self.integers, index, given)
        return Touch(self.view.buffer, given, digits, variables, lambda: self.source(index, given))


def ranging(
    extents: Sequence[Poly], stem: str, binding: Binding, given: Given
) -> tuple[dict[str, Poly], Given]:
    """A variable for each axis, and their ranges."""
    named = {f"{stem}{axis}": extent for axis, extent in enumerate(extents)}
    variables = {name: ZERO if n.constant == 1 else binding(name) for name, n in named.items()}
    return variables, also(given, *(inside(variables[name], 0, n) for name, n in named.items()))


def flat(index: Sequence[Poly], shape: Sequence[int]) -> Poly:
    return sum((at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(index)), ZERO)
