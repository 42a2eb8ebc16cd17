"""The parts of a PTX program, and its types."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

# One value for each thread. The axes are block and thread, and either has size 1 if the value does
# not vary along it.
Array = NDArray[Any]


@dataclass(frozen=True)
class DataType:
    dtype: np.dtype[Any]  # of one element
    count: int = 1  # of elements that are packed into a register, the first in its low bits

    @cached_property
    def is_float(self) -> bool:
        return self.dtype.kind not in "iub"

    @cached_property
    def bits(self) -> int:
        return 1 if self.dtype == bool else 8 * self.dtype.itemsize * self.count

    @cached_property
    def least(self) -> int:
        """Of an integer type."""
        return -(1 << self.bits - 1) if self.dtype.kind == "i" else 0

    @cached_property
    def most(self) -> int:
        return self.least + (1 << self.bits) - 1

    @cached_property
    def storage(self) -> np.dtype[Any]:
        """The dtype in which an instruction sees a whole register of this type."""
        return self.dtype if self.count == 1 else unsigned(self.bits)


@cache
def unsigned(bits: int) -> np.dtype[Any]:
    return np.dtype(bool if bits == 1 else f"u{bits // 8}")


_FLOATS = {
    "f64": np.float64,
    "f32": np.float32,
    "tf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
TYPES = {
    "pred": DataType(np.dtype(bool)),
    **{
        f"{letter}{8 * size}": DataType(np.dtype(f"{kind}{size}"))
        for letter, kind in ("bu", "uu", "si")
        for size in (1, 2, 4, 8)
    },
    **{name: DataType(np.dtype(dtype)) for name, dtype in _FLOATS.items()},
    **{f"{name}x2": DataType(np.dtype(_FLOATS[name]), 2) for name in list(_FLOATS)[3:]},
}
PREDICATE, U32 = TYPES["pred"], TYPES["u32"]


@dataclass(frozen=True)
class Register:
    name: str  # unique within a kernel, whatever scope declared it
    bits: int
    negated: bool = False


@dataclass(frozen=True)
class Immediate:
    value: int | np.floating[Any]


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    space: str  # global, const, shared, local, or param for a kernel's own parameter
    size: int  # in bytes, and 0 for dynamic shared memory


@dataclass(frozen=True)
class Address:
    base: "Operand"
    offset: int


@dataclass(frozen=True)
class Identifier:
    """A label, a function, or text that is not understood."""

    text: str


# A tuple is a list in braces.
Operand = Register | Immediate | Variable | Address | Identifier | tuple["Operand", ...]

# Takes a result that is not wanted.
SINK = Register("_", 0)
CARRY = Register("%carry", 1)


@dataclass(frozen=True)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...] = ()
    results: tuple[Register, ...] = ()
    operands: tuple[Operand, ...] = ()
    guard: Register | None = None
    place: str = ""  # the source line, and the lines from which it was called

    def __str__(self) -> str:
        return ".".join([self.opcode, *self.modifiers])

    def has(self, *modifiers: str) -> bool:
        return any(modifier in self.modifiers for modifier in modifiers)

    def choice(self, *modifiers: str) -> str | None:
        """Whichever of these it has."""
        return next((each for each in self.modifiers if each in modifiers), None)

    @property
    def types(self) -> list[DataType]:
        return [TYPES[each] for each in self.modifiers if each in TYPES]

    @property
    def type(self) -> DataType:
        return TYPES[self.modifiers[-1]]

    @cached_property
    def reads(self) -> frozenset[str]:
        guard = (self.guard,) if self.guard else ()
        parts = leaves((*self.operands, *guard))
        return frozenset(part.name for part in parts if isinstance(part, Register))


def leaves(operand: Operand) -> Iterator[Operand]:
    if isinstance(operand, tuple):
        for part in operand:
            yield from leaves(part)
    elif isinstance(operand, Address):
        yield from leaves(operand.base)
    else:
        yield operand
