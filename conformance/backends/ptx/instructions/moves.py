"""Moves between registers, loads and stores, atomics, and asynchronous copies."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ropespec.conformance.backends.ptx.affine import Affine
from ropespec.conformance.backends.ptx.areas import Global, Private
from ropespec.conformance.backends.ptx.faults import UnknownForm
from ropespec.conformance.backends.ptx.instructions.operation import (
    Table,
    on_each_half,
    operation,
    packed,
    unpacked,
)
from ropespec.conformance.backends.ptx.instructions.rounding import flushed, rounded
from ropespec.conformance.backends.ptx.lanes import narrowed
from ropespec.conformance.backends.ptx.memory import GENERIC, SHARED, Request, converted, window_of
from ropespec.conformance.backends.ptx.syntax import (
    PREDICATE,
    TYPES,
    U32,
    Address,
    Array,
    DataType,
    Instruction,
    Operand,
    Register,
    Variable,
    leaves,
)
from ropespec.conformance.backends.ptx.threads import (
    Reader,
    Step,
    Threads,
    affine_reader,
    affine_writer,
    reader,
    writer,
)

_S64 = TYPES["s64"]
_SHARED_SPACES = ("shared", "shared::cta")


def _move(instruction: Instruction) -> Step:
    """A list on either side packs or unpacks."""
    type, (source,), count = instruction.type, instruction.operands, len(instruction.results)
    if isinstance(source, tuple):
        part = TYPES[f"b{type.bits // len(source)}"]
        return operation(instruction, lambda *parts: packed(parts), [part] * len(source))
    if count > 1:
        part = TYPES[f"b{type.bits // count}"]
        return operation(instruction, lambda word: unpacked(word, part, count))
    return operation(instruction, lambda value: value)


def address_reader(operand: Operand, bits: int) -> Reader:
    if not isinstance(operand, Address):
        raise UnknownForm
    base, offset = operand.base, operand.offset
    if isinstance(base, Register) and base.bits == 32:
        narrow = reader(base, TYPES["s32"])
        if bits == GENERIC:  # such as a parameter's address, which Triton keeps in 32 bits
            return lambda threads: (
                converted(narrow(threads).astype(np.int64), SHARED, bits) + offset
            )
        return lambda threads: (narrow(threads) + offset).astype(np.int64)
    read = reader(base, _S64)
    if isinstance(base, Variable) and base.space == "shared" and bits == GENERIC:
        return lambda threads: converted(read(threads) + offset, SHARED, GENERIC)
    return (lambda threads: read(threads) + offset) if offset else read


def _quick_address_reader(operand: Operand, bits: int) -> Callable[[Threads], Array | Affine]:
    general = address_reader(operand, bits)
    assert isinstance(operand, Address)
    base, offset, type = operand.base, operand.offset, _S64 if bits == GENERIC else TYPES["s32"]
    if not isinstance(base, Register) or base.bits != type.bits:
        return general
    read = affine_reader(base, type)

    def address(threads: Threads) -> Array | Affine:
        """One that has wrapped lies in no area, and so is looked at thread by thread."""
        if not (found := read(threads)):
            return general(threads)
        found = found.moved(offset) if offset else found
        return found if bits == GENERIC else found.read_as(type) or general(threads)

    return address


def requester(instruction: Instruction, count: int = 1) -> Callable[[Threads], Request]:
    if instruction.has("shared::cluster", "async", "bulk"):
        raise UnknownForm
    bits = SHARED if instruction.has(*_SHARED_SPACES) else GENERIC
    address, dtype = _quick_address_reader(instruction.operands[0], bits), instruction.type.storage
    place = instruction.place
    return lambda threads: Request(threads.lanes(place), address(threads), bits, dtype, count)


def _load(instruction: Instruction) -> Step:
    writers = list(map(writer, instruction.results))
    request = requester(instruction, len(writers))

    address, dtype = instruction.operands[0], instruction.type.storage
    assert isinstance(address, Address)
    base, offset, width = address.base, address.offset, dtype.itemsize * len(writers)
    parameter = base if isinstance(base, Variable) and base.space == "param" else None
    # Most loads of a small launch are of its parameters, and those can be checked once.
    fits = parameter and 0 <= offset <= parameter.size - width and not offset % width
    if parameter and fits and [each.bits for each in instruction.results] == [8 * width]:
        return _load_of_a_word(parameter, slice(offset, offset + width), instruction.results[0])

    def load(threads: Threads) -> None:
        if parameter and fits:
            value = threads.memory.bytes_of(parameter)
            loaded = np.frombuffer(value, dtype, len(writers), offset)[None, None]
        else:
            loaded = threads.memory.load(request(threads))
        for number, write in enumerate(writers):
            write(threads, loaded[..., number])

    return load


def _load_of_a_word(parameter: Variable, word: slice, result: Register) -> Step:
    write = affine_writer(result)

    def load(threads: Threads) -> None:
        value = threads.memory.bytes_of(parameter)[word]
        write(threads, Affine(int.from_bytes(value, "little", signed=True)))

    return load


def _store(instruction: Instruction) -> Step:
    readers = [reader(each, instruction.type) for each in leaves(instruction.operands[1])]
    request = requester(instruction, len(readers))
    return lambda threads: threads.memory.store(request(threads), [r(threads) for r in readers])


def _convert_address(instruction: Instruction) -> Step:
    """Only shared memory has addresses of its own."""
    if not instruction.has(*_SHARED_SPACES):
        return operation(instruction, lambda a: a, modifiers="to global local const param")
    source, target = (GENERIC, SHARED) if instruction.has("to") else (SHARED, GENERIC)
    return operation(
        instruction, lambda a: converted(a, source, target), [_S64], "to shared shared::cta"
    )


def _is_in_space(instruction: Instruction) -> Step:
    read, write = reader(instruction.operands[0], _S64), writer(instruction.results[0])
    space = {"global": None, "shared": False, "shared::cta": False, "local": True}
    per_thread = space[instruction.modifiers[0]]

    def test(threads: Threads) -> None:
        windows = [
            number
            for number, area in enumerate(threads.memory.areas, 1)
            if (area.per_thread == per_thread if isinstance(area, Private) else per_thread is None)
            and isinstance(area, Global | Private)
        ]
        write(threads, np.isin(window_of(read(threads), GENERIC), windows))

    return test


def _swapped(old: Array, expected: Array, new: Array) -> Array:
    return np.where(old == expected, new, old)


_UPDATES: dict[str, Callable[..., Array]] = {
    "add": operator.add,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": np.minimum,
    "max": np.maximum,
    "exch": lambda old, new: new,
    "cas": _swapped,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def _update_for(instruction: Instruction, type: DataType) -> Callable[..., Array]:
    change = _UPDATES[instruction.choice(*_UPDATES) or ""]
    if type.dtype == np.float32 and not instruction.has(*_SHARED_SPACES):
        return lambda old, value: flushed(change(flushed(old), flushed(value)))
    if not type.is_float:
        return change

    def in_float64(old: Array, value: Array) -> Array:
        return rounded((change(old.astype(float), value.astype(float)), None), type.dtype, "rn")

    return on_each_half(in_float64, type)


def _atomic(instruction: Instruction) -> Step:
    """A vector is updated element by element."""
    type, request = instruction.type, requester(instruction)
    change, given = (
        _update_for(instruction, type),
        instruction.operands[1 : 2 + instruction.has("cas")],
    )
    elements = [[reader(each, type) for each in leaves(operand)] for operand in given]
    writers = list(map(writer, instruction.results))

    def update(threads: Threads) -> None:
        whole, found = request(threads), []
        for number, readers in enumerate(zip(*elements, strict=True)):
            part = replace(whole, addresses=whole.each_address + number * whole.width)
            found.append(threads.memory.update(part, change, *(read(threads) for read in readers)))
        for write, value in zip(writers, found, strict=False):
            write(threads, value)

    return update


@dataclass(frozen=True)
class _Copy:
    """On its way to shared memory, which reads as NaN until the thread has waited for it."""

    target: Request
    words: list[Array]
    group: Array


def _start_copy(instruction: Instruction) -> Step:
    to, source, size, *others = instruction.operands
    others = others[: len(others) - instruction.has("L2::cache_hint")]
    addresses = address_reader(to, SHARED), address_reader(source, GENERIC)
    width = reader(size, U32)
    ignores = bool(others) and isinstance(others[0], Register) and others[0].bits == 1
    length = reader(others[0] if others else size, PREDICATE if ignores else U32)

    def start(threads: Threads) -> None:
        lanes, count = threads.lanes(instruction.place), width(threads).item()
        target = Request(lanes, addresses[0](threads), SHARED, U32.dtype, count // 4)
        wanted = ~length(threads) * count if ignores else length(threads)
        loaded = np.zeros((*threads.batch.shape, count), np.uint8)  # the rest is filled with zeros
        for each in np.unique(lanes.compact(wanted)).tolist():
            mask = narrowed(lanes.mask, wanted == each)
            if not each or mask is None:
                continue
            step, reading = count if each == count else 1, replace(lanes, mask=mask)
            for byte in range(0, each, step):
                part = Request(reading, addresses[1](threads) + byte, GENERIC, loaded.dtype, step)
                np.copyto(
                    loaded[..., byte : byte + step],
                    threads.memory.load(part),
                    where=mask[..., None],
                )
        words = list(np.moveaxis(loaded.view(np.uint32), -1, 0))
        threads.memory.store(target, [np.full((1, 1), 2**32 - 1, np.uint32)] * len(words))
        threads.copies.append(_Copy(target, words, threads.committed))

    return start


def _commit(threads: Threads) -> None:
    threads.committed = threads.committed + threads.active


def _wait(instruction: Instruction) -> Step:
    newest = reader(instruction.operands[0], TYPES["s32"]) if instruction.operands else None

    def wait(threads: Threads) -> None:
        if not newest:
            _commit(threads)
        copies, threads.copies = threads.copies, []
        for copy in copies:
            due = threads.active & (
                copy.group < threads.committed - (newest(threads) if newest else 0)
            )
            target = copy.target
            if (mask := narrowed(target.lanes.mask, due)) is not None:
                lanes = threads.lanes(target.lanes.place, mask)
                threads.memory.store(replace(target, lanes=lanes), copy.words)
            if (mask := narrowed(target.lanes.mask, ~due)) is not None:
                later = replace(target, lanes=replace(target.lanes, mask=mask))
                threads.copies.append(replace(copy, target=later))

    return wait


def _copy(instruction: Instruction) -> Step:
    makers: Table = {
        **dict.fromkeys(("ca", "cg"), _start_copy),
        **dict.fromkeys(("wait_group", "wait_all"), _wait),
        "commit_group": lambda _: _commit,
    }
    return makers[instruction.modifiers[1]](instruction)


_HINTS = ("prefetch", "prefetchu", "createpolicy", "applypriority", "nanosleep", "pmevent")
# These hold anyway, where launches and accesses run one by one.
_ORDERINGS = ("membar", "fence", "griddepcontrol")

TABLE: Table = {
    "mov": _move,
    **dict.fromkeys(("ld", "ldu"), _load),
    "st": _store,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    **dict.fromkeys(("atom", "red"), _atomic),
    "cp": _copy,
    **dict.fromkeys((*_HINTS, *_ORDERINGS), lambda instruction: lambda threads: None),
}
