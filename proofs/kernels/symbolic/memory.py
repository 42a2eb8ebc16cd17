"""Memory for all sizes at once: what a buffer holds is a function of an element's index."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ropespec.proofs.kernels.eager.operations import Complex
from ropespec.proofs.kernels.expected import Index
from ropespec.proofs.kernels.formulas import (
    FALSE,
    Formula,
    equal,
    every,
    inside,
)
from ropespec.proofs.kernels.polynomial import ZERO, Poly, unknown
from ropespec.proofs.kernels.symbolic.integers import Given, Integers, also
from ropespec.proofs.kernels.symbolic.reals import Real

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

    def address(self, digits: Index) -> Poly:
        address = ZERO
        for digit, extent in zip(digits, self.extents, strict=True):
            address = address * extent + digit
        return address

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
    # 1 for complex numbers, which lie in memory as pairs of reals, and -1 for their conjugates.
    imaginary: int = 0

    def address(self, index: Index) -> Poly:
        return sum((at * step for at, step in zip(index, self.strides, strict=True)), self.offset)

    def read(self, integers: Integers, index: Index, given: Given) -> Any:
        def held(address: Poly) -> Any:
            return self.content(self.buffer.digits(integers, address, given), given)

        address = self.address(index)
        if self.imaginary:
            return Complex(held(address), held(address + 1) * self.imaginary)
        return held(address)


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
    address: Poly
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

    def precedes(self, later: "Access", own: Touch, other: Touch) -> Formula:
        """Where this is a read that is sure to be over before the other access writes."""


def tagged(tag: str) -> Binding:
    return lambda name: unknown(name + tag)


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
        buffer, address = self.view.buffer, self.view.address(index)
        digits = buffer.digits(self.integers, address, given)
        return Touch(buffer, given, address, digits, variables, lambda: self.source(index, given))

    def precedes(self, later: Access, own: Touch, other: Touch) -> Formula:
        return FALSE


def ranging(
    extents: Sequence[Poly], stem: str, binding: Binding, given: Given
) -> tuple[dict[str, Poly], Given]:
    """A variable for each axis, and their ranges."""
    named = {f"{stem}{axis}": extent for axis, extent in enumerate(extents)}
    variables = {name: ZERO if n.constant == 1 else binding(name) for name, n in named.items()}
    return variables, also(given, *(inside(variables[name], 0, n) for name, n in named.items()))


def agree(one: Touch, other: Touch, names: Iterable[str]) -> Formula:
    return every(equal(one.variables[name], other.variables[name]) for name in names)


def flat(index: Sequence[Poly], shape: Sequence[int]) -> Poly:
    return sum((at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(index)), ZERO)
