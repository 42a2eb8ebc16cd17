"""Makes a step of a function over arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ropespec.conformance.backends.ptx.faults import UnknownForm
from ropespec.conformance.backends.ptx.syntax import (
    TYPES,
    Array,
    DataType,
    Instruction,
    leaves,
    unsigned,
)
from ropespec.conformance.backends.ptx.threads import Step, Threads, Writer, reader, writer

Maker = Callable[[Instruction], Step]
Table = dict[str, Maker]  # by opcode


def operation(
    instruction: Instruction,
    function: Callable[..., Any],
    types: Sequence[DataType] | None = None,
    modifiers: str = "",
) -> Step:
    """The function gives an array, or a list of them if the instruction has several results.

    The operands have these types, or else the instruction's.

    Only the `modifiers` are allowed beside types, so that none is ignored that changes the result.
    """
    operands = list(leaves(instruction.operands))
    types = [instruction.type] * len(operands) if types is None else types
    if len(types) != len(operands) or set(instruction.modifiers) - {*TYPES, *modifiers.split()}:
        raise UnknownForm
    readers, writers = list(map(reader, operands, types)), list(map(writer, instruction.results))

    write = writers[0] if len(writers) == 1 else partial(_write_each, writers)
    # Most instructions have one of these two forms, and a list would cost as much as their work.
    if len(readers) == 1:
        (a,) = readers
        return lambda threads: write(threads, function(a(threads)))
    if len(readers) == 2:
        a, b = readers
        return lambda threads: write(threads, function(a(threads), b(threads)))
    return lambda threads: write(threads, function(*[read(threads) for read in readers]))


def _write_each(writers: Sequence[Writer], threads: Threads, results: Any) -> None:
    for write, result in zip(writers, results, strict=True):
        write(threads, result)


def unpacked(word: Array, type: DataType, count: int = 2) -> list[Array]:
    """Elements of this type's dtype, from the lowest."""
    bits = 8 * type.dtype.itemsize
    return [(word >> bits * n).astype(unsigned(bits)).view(type.dtype) for n in range(count)]


def packed(elements: Sequence[Array]) -> Array:
    bits = 8 * elements[0].itemsize
    first, *others = (
        e.view(unsigned(bits)).astype(unsigned(bits * len(elements))) for e in elements
    )
    for number, element in enumerate(others, 1):
        first = first | element << bits * number
    return first


def on_each_half(function: Callable[..., Array], type: DataType) -> Callable[..., Array]:
    """For a type that packs two elements, or for any other."""
    if type.count == 1:
        return function
    return lambda *words: packed(list(map(function, *(unpacked(word, type) for word in words))))
