"""What threads do together. The scheduler has brought them here; see `members_of`."""

import operator
from collections.abc import Callable
from math import prod

import numpy as np

from ropespec.conformance.backends.ptx.faults import UnknownForm
from ropespec.conformance.backends.ptx.instructions.moves import address_reader
from ropespec.conformance.backends.ptx.instructions.operation import Table, packed, unpacked
from ropespec.conformance.backends.ptx.lanes import WARP
from ropespec.conformance.backends.ptx.memory import GENERIC, SHARED, Request
from ropespec.conformance.backends.ptx.syntax import (
    PREDICATE,
    TYPES,
    U32,
    Array,
    DataType,
    Immediate,
    Instruction,
    leaves,
)
from ropespec.conformance.backends.ptx.threads import Reader, Step, Threads, reader, writer
from ropespec.conformance.finding import Unavailable

_EVERY_LANE = Immediate(2**32 - 1)


def is_barrier(instruction: Instruction) -> bool:
    """Whether a whole block meets there, and not a warp."""
    return instruction.opcode in ("bar", "barrier") and not instruction.has("warp")


def is_counted(barrier: Instruction) -> bool:
    """Whether it says how many threads it is for."""
    return len(barrier.operands) > 1 + barrier.has("red")


def are_one_barrier(one: Instruction, other: Instruction) -> bool:
    """Only `__syncthreads` and its like need every thread to be at the same instruction."""
    anywhere = is_counted(one) or (one.opcode == "barrier" and not one.has("aligned"))
    alike = (str(one), one.operands) == (str(other), other.operands)
    return is_barrier(one) and one.has("sync") and anywhere and alike


def members_of(instruction: Instruction) -> Reader:
    """The lanes that must arrive before a warp's operation can run."""
    named = instruction.has("sync") and not instruction.has("aligned")
    return reader(instruction.operands[-1] if named else _EVERY_LANE, U32)


def _together(
    instruction: Instruction, function: Callable[..., list[Array]], types: list[DataType]
) -> Step:
    """The function takes the threads, and then the operands."""
    if len(types) != len(instruction.operands):
        raise UnknownForm
    readers = list(map(reader, instruction.operands, types))
    writers = list(map(writer, instruction.results))

    def step(threads: Threads) -> None:
        results = function(threads, *(read(threads) for read in readers))
        for write, result in zip(writers, results, strict=False):
            write(threads, result)

    return step


def _barrier(instruction: Instruction) -> Step:
    if instruction.has("warp"):
        return lambda threads: None
    if instruction.has("arrive", "cluster"):
        raise UnknownForm
    votes, counted = instruction.has("red"), is_counted(instruction)

    def meet(threads: Threads, _: Array, *operands: Array) -> list[Array]:
        if counted and (operands[0] < prod(threads.batch.geometry.block)).any():
            raise Unavailable(f"{instruction.place}: a barrier for part of a block is not emulated")
        if not votes:
            return []
        active = np.broadcast_to(threads.active, threads.batch.shape)
        count = (operands[-1] & active).sum(1, np.uint32, keepdims=True)
        results = {"popc": count, "or": count > 0, "and": count == active.sum(1, keepdims=True)}
        return [results[instruction.choice(*results) or ""]]

    return _together(instruction, meet, [U32] * (1 + counted) + [PREDICATE] * votes)


def _shuffle(instruction: Instruction) -> Step:
    mode = instruction.choice("up", "down", "bfly", "idx") or ""

    def shuffle(threads: Threads, value: Array, b: Array, c: Array, members: Array) -> list[Array]:
        lane, b = threads.lane.view(np.int32), (b & 31).view(np.int32)
        segment, clamp = (c >> 8 & 31).view(np.int32), (c & 31).view(np.int32)
        bound = lane & segment | clamp & ~segment
        sources = {"up": lane - b, "down": lane + b, "bfly": lane ^ b}
        source = sources.get(mode, lane & segment | b & ~segment)
        in_range = source >= bound if mode == "up" else source <= bound
        source = np.where(in_range, source, lane)
        present = (members & threads.ballot(threads.active)) >> source.view(np.uint32) & 1 != 0
        moved = threads.from_lane(value, source)
        # The ISA leaves the value from an absent lane open. As a float, this one is NaN.
        return [moved if present.all() else np.where(present, moved, ~np.uint32(0)), in_range]

    return _together(instruction, shuffle, [U32] * 4)


def _vote(instruction: Instruction) -> Step:
    def vote(threads: Threads, holds: Array, members: Array) -> list[Array]:
        voters = members & threads.ballot(threads.active)
        ayes = voters & threads.ballot(holds)
        results = {"ballot": ayes, "any": ayes != 0, "all": ayes == voters}
        results["uni"] = results["all"] | ~results["any"]
        return [results[instruction.choice(*results) or ""]]

    return _together(instruction, vote, [PREDICATE, U32])


def _of_members(threads: Threads, values: Array, members: Array) -> list[tuple[Array, Array]]:
    """For each lane: whether it takes part, and its value."""
    members = members & threads.ballot(threads.active)
    lanes = (np.full((1, 1), lane, np.uint32) for lane in range(WARP))
    return [(members >> lane & 1 != 0, threads.from_lane(values, lane)) for lane in lanes]


def _reduce(instruction: Instruction) -> Step:
    operations = {name: getattr(operator, f"__{name}__") for name in ("add", "and", "or", "xor")}
    operations |= {"min": np.minimum, "max": np.maximum}
    combine = operations[instruction.choice(*operations) or ""]
    if instruction.type.is_float:
        raise UnknownForm

    def total(threads: Threads, values: Array, members: Array) -> list[Array]:
        result = values
        for lane, (takes_part, value) in enumerate(_of_members(threads, values, members)):
            result = np.where(takes_part & (threads.lane != lane), combine(result, value), result)
        return [result]

    return _together(instruction, total, [instruction.type, U32])


def _match(instruction: Instruction) -> Step:
    def match(threads: Threads, values: Array, members: Array) -> list[Array]:
        alike = np.zeros((1, 1), np.uint32)
        for lane, (takes_part, value) in enumerate(_of_members(threads, values, members)):
            alike = alike | (takes_part & (value == values)).astype(np.uint32) << lane
        agree = alike == members & threads.ballot(threads.active)
        return [alike] if instruction.has("any") else [alike * agree, agree]

    return _together(instruction, match, [instruction.type, U32])


def _elect(threads: Threads, members: Array) -> list[Array]:
    present = members & threads.ballot(threads.active)
    leader = np.log2(present & ~(present - 1)).astype(np.uint32)
    return [leader, leader == threads.lane]


def _matrix(instruction: Instruction) -> Step:
    """Each eight lanes give the rows of an 8 by 8 matrix, of which every lane holds two entries."""
    if not instruction.has("m8n8") or not instruction.has("b16"):
        raise UnknownForm
    bits = SHARED if instruction.has("shared", "shared::cta") else GENERIC
    rows, half = address_reader(instruction.operands[0], bits), TYPES["b16"]
    writers = list(map(writer, instruction.results))
    readers = [reader(each, U32) for each in leaves(instruction.operands[1:])]

    def entries(threads: Threads, matrix: int) -> list[Request]:
        requests, lanes = [], threads.lanes(instruction.place)
        for entry in (0, 1):
            row, column = threads.lane // 4, threads.lane % 4 * 2 + entry
            row, column = (column, row) if instruction.has("trans") else (row, column)
            addresses = threads.from_lane(rows(threads), 8 * matrix + row) + 2 * column
            requests.append(Request(lanes, addresses, bits, half.dtype))
        return requests

    def move(threads: Threads) -> None:
        memory = threads.memory
        loaded = [
            [memory.load(e)[..., 0] for e in entries(threads, n)] for n in range(len(writers))
        ]
        for write, pair in zip(writers, loaded, strict=True):
            write(threads, packed(pair))
        for matrix, read in enumerate(readers):
            for entry, value in zip(
                entries(threads, matrix), unpacked(read(threads), half), strict=True
            ):
                memory.store(entry, [value])

    return move


TABLE: Table = {
    **dict.fromkeys(("bar", "barrier"), _barrier),
    "shfl": _shuffle,
    "vote": _vote,
    "redux": _reduce,
    "match": _match,
    "elect": lambda instruction: _together(instruction, _elect, [U32]),
    "activemask": lambda instruction: _together(
        instruction, lambda threads: [threads.ballot(threads.active)], []
    ),
    **dict.fromkeys(("ldmatrix", "stmatrix"), _matrix),
}
