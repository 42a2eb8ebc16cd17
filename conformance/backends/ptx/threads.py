"""`Threads`: the registers of a batch of blocks; and how an operand is read and a result kept."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np

from ropespec.conformance.backends.ptx.affine import Affine
from ropespec.conformance.backends.ptx.faults import UnknownForm
from ropespec.conformance.backends.ptx.lanes import EVERY, TILES, WARP, ActiveThreads, Batch
from ropespec.conformance.backends.ptx.memory import LaunchMemory
from ropespec.conformance.backends.ptx.syntax import (
    SINK,
    Array,
    DataType,
    Immediate,
    Operand,
    Register,
    Variable,
    unsigned,
)

_NEVER = np.zeros((1, 1), np.int32)


@dataclass
class Threads:
    batch: Batch
    memory: LaunchMemory
    # An array is in any dtype of its register's width.
    registers: dict[str, Array | Affine] = field(default_factory=dict)
    active: Array = field(default_factory=lambda: EVERY)
    # The registers that idle threads will read. Any other is overwritten in them too, which is
    # quicker, and keeps a value small that is the same in many threads.
    kept: Container[str] = ()
    barriers: Array = field(default_factory=lambda: _NEVER)
    warp_meetings: Array = field(default_factory=lambda: _NEVER[..., None])
    # Asynchronous copies: the groups that each thread has committed, and those yet to arrive.
    committed: Array = field(default_factory=lambda: _NEVER)
    copies: list[Any] = field(default_factory=list)
    unwrapped: dict[str, Array] = field(default_factory=dict)  # in a sample; see `wraps`

    def lanes(self, place: str, mask: Array | None = None) -> ActiveThreads:
        mask = self.active if mask is None else mask
        return ActiveThreads(self.batch, mask, place, self.barriers, self.warp_meetings)

    @cached_property
    def lane(self) -> Array:
        return (self.batch.threads % WARP).astype(np.uint32)

    def ballot(self, mask: Array) -> Array:
        """For each thread, a bit for each lane of its warp that is in the mask."""
        bits = mask * (np.uint32(1) << self.lane)
        warps = np.bitwise_or.reduceat(bits, np.arange(0, bits.shape[1], WARP), 1)
        return warps.take(self.batch.threads[0] // WARP, 1)

    def count_meeting(self, mask: Array, members: Array) -> None:
        """It counts for each tile in which a lane meets one from outside its half of the tile."""
        if (members == 2**WARP - 1).all():
            met: Any = 1 if mask is EVERY else (self.ballot(mask) != 0)[..., None]
        else:
            tiles = [
                self.ballot(mask & (members & ~self._tile(size // 2) != 0)) & self._tile(size) != 0
                for size in TILES
            ]
            met = np.stack(tiles, -1)
        self.warp_meetings = self.warp_meetings + met

    def _tile(self, size: int) -> Array:
        return np.uint32(2**size - 1) << self.lane // size * size

    def from_lane(self, values: Array, lane: Array) -> Array:
        """Each thread's value from a lane of its warp. One that is absent gives any."""
        if values.shape[1] == 1:
            return values
        source = np.minimum(self.batch.threads // WARP * WARP + lane, values.shape[1] - 1)
        if len(source) == 1:
            return values.take(source[0], 1)
        return np.take_along_axis(np.broadcast_to(values, source.shape), source, 1)

    def special(self, name: str) -> Array | None:
        geometry, (kind, _, letter) = self.batch.geometry, name.partition(".")
        if letter:
            axis = "xyz".index(letter)
            sizes = geometry.block if kind in ("%tid", "%ntid") else geometry.grid
            if kind == "%tid" or kind.startswith("%n") or sizes[axis] == 1:
                return _special(kind, axis, sizes)
            return _coordinate(self.batch.blocks, sizes, axis)
        own = np.uint32(1) << self.lane
        return {
            "%laneid": self.lane,
            "%warpid": (self.batch.threads // WARP).astype(np.uint32),
            "%dynamic_smem_size": np.full((1, 1), geometry.shared_bytes, np.uint32),
            "%lanemask_eq": own,
            "%lanemask_lt": own - 1,
            "%lanemask_le": own - 1 | own,
            "%lanemask_gt": ~(own - 1 | own),
            "%lanemask_ge": ~(own - 1),
        }.get(name)


@lru_cache(maxsize=256)
def _special(kind: str, axis: int, sizes: tuple[int, ...]) -> Array:
    """One that is the same in every block."""
    if kind.startswith("%n") or sizes[axis] == 1:
        return np.full((1, 1), sizes[axis] * kind.startswith("%n"), np.uint32)
    return _coordinate(np.arange(prod(sizes))[None], sizes, axis)


def _coordinate(numbers: Array, sizes: tuple[int, ...], axis: int) -> Array:
    # NumPy 2.4's unravel_index is wrong for a column of more than 8,192 numbers.
    return (numbers // prod(sizes[:axis]) % sizes[axis]).astype(np.uint32)


Step = Callable[[Threads], None]
Reader = Callable[[Threads], Array]
Writer = Callable[[Threads, Array], None]


def reader(operand: Operand, type: DataType) -> Reader:
    """A register that is wider than the type gives its low bits."""
    dtype, plain = type.storage, unsigned(type.bits)
    if isinstance(operand, Immediate):
        constant = _constant(operand.value, type)
        return lambda threads: constant
    if isinstance(operand, Variable):
        return lambda threads: _constant(threads.memory.address_of(operand, type.bits), type)
    if not isinstance(operand, Register):
        raise UnknownForm
    name, unwritten = operand.name, np.zeros((1, 1), unsigned(operand.bits))

    whole = dtype if operand.bits == type.bits else unwritten.dtype

    def read(threads: Threads) -> Array:
        try:
            value = threads.registers[name]
        except KeyError:
            special = None if " " in name else threads.special(name)
            value = threads.registers[name] = unwritten if special is None else special
        if isinstance(value, Affine):
            return value.array(whole)
        return value if value.dtype is whole else value.view(whole)

    if operand.negated:
        return lambda threads: ~read(threads)
    if operand.bits != type.bits:
        return lambda threads: read(threads).astype(plain).view(dtype)
    return read


def writer(register: Register) -> Writer:
    """A signed value is sign-extended into a wider register, and any other is zero-extended."""
    if register is SINK:
        return lambda threads, value: None
    name, plain = register.name, unsigned(register.bits)
    size = plain.itemsize

    def write(threads: Threads, value: Array) -> None:
        if value.itemsize != size:
            is_signed = value.dtype.kind == "i"
            value = (value if is_signed else value.view(f"u{value.itemsize}")).astype(plain)
        if name in threads.kept and (old := threads.registers.get(name)) is not None:
            old = old.array(plain) if isinstance(old, Affine) else old.view(plain)
            value = np.where(threads.active, value.view(plain), old)
        threads.registers[name] = value

    return write


def affine_reader(operand: Operand, type: DataType) -> Callable[[Threads], Affine | None]:
    """For an integer type. It gives None for an operand that is not of that form."""
    if isinstance(operand, Immediate):
        value = operand.value
        constant = Affine(value) if isinstance(value, int) else None
        return lambda threads: constant
    if isinstance(operand, Variable):
        return lambda threads: Affine(threads.memory.address_of(operand, type.bits))
    if not isinstance(operand, Register) or operand.bits < type.bits:
        return lambda threads: None
    name, read_array = operand.name, reader(operand, DataType(unsigned(operand.bits)))

    def read(threads: Threads) -> Affine | None:
        if isinstance(value := threads.registers.get(name), Affine):
            return value
        if found := Affine.of(read_array(threads) if value is None else value):
            threads.registers[name] = found
        return found

    return read


def affine_writer(register: Register) -> Callable[[Threads, Affine], None]:
    name, plain, write_array = register.name, unsigned(register.bits), writer(register)

    def write(threads: Threads, value: Affine) -> None:
        if name in threads.kept and name in threads.registers:
            write_array(threads, value.array(plain))
        else:
            threads.registers[name] = value

    return write


def _constant(value: int | np.floating[Any], type: DataType) -> Array:
    if isinstance(value, int):
        return _integer(value, type)
    if type.is_float and type.count == 1:
        return np.full((1, 1), value).astype(type.dtype)
    return np.full((1, 1), value, f"f{type.bits // 8}").view(type.storage)


@lru_cache(maxsize=4096)
def _integer(bits: int, type: DataType) -> Array:
    return np.full((1, 1), bits % 2**type.bits, unsigned(type.bits)).view(type.storage)
