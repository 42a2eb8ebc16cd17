"""Makes a step of a function over arrays."""

from collections.abc import Callable, Sequence

from ropespec.conformance.backends.ptx.faults import NotUnderstood
from ropespec.conformance.backends.ptx.syntax import (
    TYPES,
    Array,
    DataType,
    Instruction,
    leaves,
    unsigned,
)
from ropespec.conformance.backends.ptx.threads import Step, Threads, reader, writer

Maker = Callable[[Instruction], Step]
Table = dict[str, Maker]  # by opcode


def operation(
    instruction: Instruction,
    function: Callable[..., Array | Sequence[Array]],
    types: Sequence[DataType] | None = None,
    modifiers: str = "",
) -> Step:
    """The operands have these types, or else the instruction's.

    Only the `modifiers` are allowed beside types, so that none is ignored that changes the result.
    """
    operands = list(leaves(instruction.operands))
    types = [instruction.type] * len(operands) if types is None else types
    if len(types) != len(operands) or set(instruction.modifiers) - {*TYPES, *modifiers.split()}:
        raise NotUnderstood
    readers, writers = list(map(reader, operands, types)), list(map(writer, instruction.results))

    def step(threads: Threads) -> None:
        results = function(*[read(threads) for read in readers])
        if isinstance(results, tuple | list):
            for write, result in zip(writers, results, strict=False):
                write(threads, result)
        else:
            writers[0](threads, results)  # type: ignore[arg-type]

    return step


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
