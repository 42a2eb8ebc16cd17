"""The arithmetic of indices and addresses, on operands that are `Affine`.

Each step here gives the same bits as the general one, to which it leaves all that it cannot do.
"""

from collections.abc import Callable, Sequence

from ropespec.conformance.backends.ptx.affine import Affine
from ropespec.conformance.backends.ptx.lanes import EVERY
from ropespec.conformance.backends.ptx.syntax import (
    Array,
    DataType,
    Immediate,
    Instruction,
    Register,
    Variable,
)
from ropespec.conformance.backends.ptx.threads import (
    Step,
    Threads,
    affine_reader,
    affine_writer,
    writer,
)

Rule = Callable[..., Affine | None]

_INTEGERS = {kind + bits for kind in "bus" for bits in ("32", "64")}
_OPCODES = {"mov", "cvt", "cvta", "add", "sub", "mul", "mad", "shl", "setp"}
_COPIES = ("mov", "cvta.to.global", "cvta.global")
_NONE = ~EVERY


def quickened(instruction: Instruction, general: Step) -> Step:
    """The general step itself, for any other kind of instruction."""
    operands, results = instruction.operands, instruction.results
    if instruction.opcode not in _OPCODES:
        return general
    kinds = (
        (Register, Immediate, Variable) if instruction.opcode == "mov" else (Register, Immediate)
    )
    simple = all(isinstance(each, kinds) for each in operands)
    words = [each for each in instruction.modifiers if each not in _INTEGERS]
    if not (simple and len(results) == 1 and len(words) < len(instruction.modifiers)):
        return general
    (result,), form = results, ".".join([instruction.opcode, *words])
    if form in _COMPARISONS:
        rule = _comparison(_COMPARISONS[form], instruction.type)
        return _step(instruction, rule, writer(result), general)
    if result.bits != instruction.types[0].bits * (2 if instruction.has("wide") else 1):
        return general
    if form in _COPIES and isinstance(source := operands[0], Register):
        return _copy(source, result, general) if source.bits == result.bits else general
    if arithmetic := _arithmetic(form, instruction):
        return _step(instruction, arithmetic, affine_writer(result), general)
    return general


def _step(
    instruction: Instruction,
    rule: Callable[..., object],
    write: Callable[..., None],
    general: Step,
) -> Step:
    readers = [affine_reader(each, instruction.type) for each in instruction.operands]

    def of_two(threads: Threads) -> None:
        if (a := first(threads)) and (b := last(threads)) and (value := rule(a, b)) is not None:
            write(threads, value)
        else:
            general(threads)

    def of_any(threads: Threads) -> None:
        operands = [read(threads) for read in readers]
        if all(operands) and (value := rule(*operands)) is not None:
            write(threads, value)
        else:
            general(threads)

    first, last = readers[0], readers[-1]
    return of_two if len(readers) == 2 else of_any


def _copy(source: Register, result: Register, general: Step) -> Step:
    write = affine_writer(result)

    def copy(threads: Threads) -> None:
        if isinstance(value := threads.registers.get(source.name), Affine):
            write(threads, value)
        else:
            general(threads)

    return copy


def _arithmetic(form: str, instruction: Instruction) -> Rule | None:
    type, last = instruction.type, instruction.operands[-1]
    bits = type.bits

    def product(a: Affine, b: Affine) -> Affine | None:
        return a.times(b, bits)

    def wide_product(a: Affine, b: Affine) -> Affine | None:
        one, other = a.read_as(type), b.read_as(type)
        return one and other and one.times(other, 64)

    def and_sum(multiply: Rule) -> Rule:
        return lambda a, b, c: (found := multiply(a, b)) and found.plus(c)

    rules: dict[str, Rule] = {
        "mov": lambda a: a,
        "cvt": (lambda a: a.read_as(type)) if instruction.types[0].bits > bits else lambda a: a,
        "add": Affine.plus,
        "sub": lambda a, b: a.plus(b.scaled(-1)),
        "mul.lo": product,
        "mul.wide": wide_product,
        "mad.lo": and_sum(product),
        "mad.wide": and_sum(wide_product),
    }
    if isinstance(last, Immediate) and 0 <= last.value < bits:
        rules["shl"] = lambda a, count: a.scaled(1 << count.constant)
    return rules.get(form)


# Whether each holds where the first operand is below the second, equal to it, and above it.
_COMPARISONS = {
    "setp.lt": (True, False, False),
    "setp.le": (True, True, False),
    "setp.gt": (False, False, True),
    "setp.ge": (False, True, True),
    "setp.eq": (False, True, False),
    "setp.ne": (True, False, True),
}


def _comparison(outcomes: Sequence[bool], type: DataType) -> Callable[..., Array | None]:
    """Decides one that comes out alike in all threads."""
    below, equal, above = (EVERY if holds else _NONE for holds in outcomes)

    def compare(a: Affine, b: Affine) -> Array | None:
        if not ((one := a.range_as(type)) and (other := b.range_as(type))):
            return None
        least, most = one[0] - other[1], one[1] - other[0]
        if most < 0 or (most == 0 and below is equal):
            return below
        if least > 0 or (least == 0 and above is equal):
            return above
        return equal if least == most else None

    return compare
