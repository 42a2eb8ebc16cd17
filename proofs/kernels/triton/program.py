"""The meaning of Triton's IR, for one symbolic lane of one symbolic program.

Integers are exact. Each operation that could wrap leaves a check that it does not, under the
conditions in which its result is used: a wrap in a lane that is masked off does no harm.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from ropespec.proofs.kernels.evidence import NotUnderstood
from ropespec.proofs.kernels.expected import Index
from ropespec.proofs.kernels.polynomial import UNDEFINED, ZERO, Poly, exact, poly
from ropespec.proofs.kernels.solver import (
    FALSE,
    TRUE,
    Formula,
    at_least,
    below,
    every,
    inside,
    negation,
    some,
)
from ropespec.proofs.kernels.triton.integers import Given, Integers, also, compare
from ropespec.proofs.kernels.triton.ir import Block, Function, Op, Value
from ropespec.proofs.kernels.triton.memory import (
    Binding,
    Buffer,
    Check,
    Content,
    Touch,
    flat,
    ranging,
)
from ropespec.proofs.kernels.triton.reals import Real, either, real

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_WORDS = {"addi": "sum", "subi": "difference", "muli": "product", "shli": "shift", "trunci": "cast"}


class Pointer(NamedTuple):
    buffer: Buffer
    offset: Poly


@dataclass(frozen=True, eq=False)
class Launch:
    integers: Integers
    function: Function
    arguments: tuple[Any, ...]
    grid: Index
    before: Mapping[Buffer, Content]
    line: str
    # Whether a size that the kernel takes as a constexpr was compiled as a variable.
    generalised: bool = False

    def accesses(self) -> list["Lanes"]:
        return [Lanes(self, op) for op in self.function.ops if op.name in ("tt.load", "tt.store")]


@dataclass(frozen=True)
class Lanes:
    """A load or a store."""

    launch: Launch
    op: Op

    @property
    def line(self) -> str:
        return self.op.line

    @property
    def stores(self) -> bool:
        return self.op.name == "tt.store"

    @property
    def buffer(self) -> Buffer:
        """Without asking the solver. `touch` refuses a pointer that may have two."""
        value = self.op.operands[0]
        while value.op.name != "argument":
            op = value.op
            if op.name == "carried" and op.block.loop:
                value = op.block.loop.operands[3 + value.number]
            elif op.name == "scf.if":
                value = op.regions[0].yielded[value.number]
            elif op.name == "scf.for":
                raise NotUnderstood(f"a value that a loop leaves behind ({op.line})")
            else:
                value = op.operands[op.name == "arith.select"]
        buffer: Buffer = self.launch.arguments[value.op.order].buffer
        return buffer

    def touch(self, binding: Binding, given: Given = ()) -> Touch:
        op, walk = self.op, _Walk(self.launch, binding)
        programs, given = ranging(self.launch.grid, "program", binding, given)
        walk.variables |= programs
        given = also(given, walk.reaches(op.block, given))
        lanes, given = ranging([poly(size) for size in op.shape], "lane", binding, given)
        index, masks = tuple(lanes.values()), op.operands[1 + self.stores :][:1]
        given = also(given, *(walk.value(mask, index, given) for mask in masks))
        buffer, address = walk.value(op.operands[0], index, given)
        if self.stores and buffer.whole:
            raise NotUnderstood(f"a store of integers ({op.line})")
        digits = buffer.digits(self.launch.integers, address, given)

        def value() -> Real:
            stored: Real = walk.value(op.operands[1], index, given)
            return stored

        return Touch(buffer, given, digits, walk.variables | lanes, value, walk.checks)


class _Walk:
    def __init__(self, launch: Launch, binding: Binding) -> None:
        self._launch, self._integers, self._binding = launch, launch.integers, binding
        self.variables: dict[str, Poly] = {}
        self.checks: list[Check] = []
        self._known: dict[tuple[Value, Index, Given], Any] = {}

    def reaches(self, block: Block, given: Given) -> Formula:
        ways = []
        for source, condition, truth in block.entries:
            way = self.reaches(source, given)
            if condition:
                taken = self.value(condition, (), also(given, way))
                way = every([way, taken if truth else negation(taken)])
            if block.loop:
                way = every([way, self._iterates(block.loop, also(given, way))])
            ways.append(way)
        return some(ways) if ways else TRUE

    def _iterates(self, loop: Op, given: Given) -> Formula:
        name = f"turn{loop.order}"
        turn = self.variables[name] = self._binding(name)
        start, stop, step = (self.value(bound, (), given) for bound in loop.operands[:3])
        if not self._integers.shows(given, at_least(step, 1)):
            raise NotUnderstood(f"a loop whose step may not be positive ({loop.line})")
        running = every([at_least(turn, 0), below(start + turn * step, stop)])
        self._fit(loop, start + (turn + 1) * step, also(given, running), "loop counter")
        return running

    def value(self, value: Value, index: Index, given: Given) -> Any:
        """A polynomial, a formula, a `Pointer` or a `Real`."""
        key = (value, index, given)
        if key not in self._known:
            self._known[key] = self._evaluate(value, index, given)
        return self._known[key]

    def _evaluate(self, value: Value, index: Index, given: Given) -> Any:
        op, launch = value.op, self._launch
        name = op.name.partition(".")[2] or op.name
        if name == "argument":
            return launch.arguments[op.order]
        if name == "constant":
            return _constant(op)
        if name in ("get_program_id", "get_num_programs"):
            axis = "xyz".index(op.text.split()[0])
            return (
                self.variables[f"program{axis}"] if name == "get_program_id" else launch.grid[axis]
            )
        if name == "make_range":
            return index[0] + op.attribute("start")[0]
        if name in ("counter", "carried"):
            return self._in_loop(value, index, given)
        if name == "for":
            raise NotUnderstood(f"a value that a loop leaves behind ({op.line})")
        if name == "if":
            arms = [(block.yielded[value.number], index) for block in op.regions]
            return self._select(op, self.value(op.operands[0], (), given), arms, given)
        if name == "select":
            scalar = ", " not in op.text.rpartition(" : ")[2] and op.shape
            condition = self.value(op.operands[0], () if scalar else index, given)
            return self._select(op, condition, [(arm, index) for arm in op.operands[1:]], given)
        if name == "join":
            arms = [(arm, index[:-1]) for arm in op.operands]
            return self._select(op, below(index[-1], 1), arms, given)
        if name == "load":
            return self._load(op, index, given)
        if name in ("splat", "broadcast", "expand_dims", "reshape", "trans", "split"):
            return self.value(op.operands[0], self._moved(name, value, index, given), given)
        parts = [self.value(operand, index, given) for operand in op.operands]
        if name == "addptr":
            return Pointer(parts[0].buffer, parts[0].offset + self._number(op, parts[1]))
        if "f" in op.element:
            return self._real(name, op, parts)
        if isinstance(parts[0], Formula) or op.element == "i1":
            return self._logic(name, op, parts, given)
        return self._integer(name, op, parts, given)

    def _moved(self, name: str, value: Value, index: Index, given: Given) -> Index:
        """The index in the operand."""
        op = value.op
        if name == "splat":
            return ()
        if name == "split":
            return (*index, poly(value.number))
        if name == "expand_dims":
            (axis,) = op.attribute("axis")
            return index[:axis] + index[axis + 1 :]
        if name == "trans":
            return tuple(index[op.attribute("order").index(axis)] for axis in range(len(index)))
        source = re.search(r" : tensor<((?:\d+x)+)", op.text)
        sizes = [int(size) for size in source[1].split("x")[:-1]] if source else []
        if name == "broadcast":
            return tuple(ZERO if n == 1 else at for at, n in zip(index, sizes, strict=True))
        block = Buffer("", tuple(map(poly, sizes)), (), whole=False)
        return block.digits(self._integers, flat(index, op.shape), given)

    def _select(self, op: Op, when: Formula, arms: list[tuple[Value, Index]], given: Given) -> Any:
        if when in (TRUE, FALSE):
            return self.value(*arms[when == FALSE], given)
        then = self.value(*arms[0], also(given, when))
        otherwise = self.value(*arms[1], also(given, negation(when)))
        if isinstance(then, Real):
            return either(when, then, otherwise)
        if isinstance(then, Formula):
            return some([every([when, then]), every([negation(when), otherwise])])
        if isinstance(then, Poly):
            return self._integers.choose(when, then, otherwise)
        if then.buffer is not otherwise.buffer:
            raise NotUnderstood(f"a pointer into one of two tensors ({op.line})")
        return Pointer(then.buffer, self._integers.choose(when, then.offset, otherwise.offset))

    def _load(self, op: Op, index: Index, given: Given) -> Any:
        pointer, *rest = op.operands
        mask = self.value(rest[0], index, given) if rest else TRUE
        active = also(given, mask)
        buffer, address = self.value(pointer, index, active)
        digits = buffer.digits(self._integers, address, active)
        loaded = self._launch.before[buffer](digits, active)
        if mask == TRUE:
            return loaded
        if len(rest) > 1:
            other = self.value(rest[1], index, also(given, negation(mask)))
        elif buffer.whole:
            other = self._integers.define(f"undefined#{self._integers.fresh()}", TRUE)
        else:
            other = real(UNDEFINED)
        return (self._integers.choose if buffer.whole else either)(mask, loaded, other)

    def _in_loop(self, value: Value, index: Index, given: Given) -> Any:
        """A loop may carry a pointer or an integer that grows by the same amount at each turn."""
        body, loop = value.op.block, value.op.block.loop
        assert loop is not None
        turn = self.variables[f"turn{loop.order}"]
        if value.op.name == "counter":
            start, _, step = (self.value(bound, (), given) for bound in loop.operands[:3])
            return start + turn * step
        update = body.yielded[value.number].op
        steady = update.name in ("tt.addptr", "arith.addi") and update.operands[0] == value
        if not steady or _varies(update.operands[1], loop):
            raise NotUnderstood(f"a value that a loop carries ({loop.line})")
        start = self.value(loop.operands[3 + value.number], index, given)
        grown = turn * self._number(update, self.value(update.operands[1], index, given))
        if isinstance(start, Pointer):
            return Pointer(start.buffer, start.offset + grown)
        return self._fit(update, start + grown, given, "sum")

    def _real(self, name: str, op: Op, parts: list[Any]) -> Any:
        first = parts[0]
        if name in ("extf", "truncf"):
            return first
        if name in ("cos", "sin"):
            return Real(name, first)
        if name == "sitofp" and isinstance(first, Poly):
            return real(first)
        if name == "uitofp" and isinstance(first, Formula):
            return either(first, real(1), real(0))
        if name == "divf" and parts[1].kind == "number" and parts[1].parts[0].constant:
            return first * (1 / Fraction(parts[1].parts[0].constant))
        if name == "negf":
            return -first
        if name in ("addf", "subf"):
            return first + (parts[1] if name == "addf" else -parts[1])
        if name in ("mulf", "fma"):
            return first * parts[1] + parts[2] if name == "fma" else first * parts[1]
        raise _refusal(op)

    def _logic(self, name: str, op: Op, parts: list[Any], given: Given) -> Any:
        if name == "cmpi" and isinstance(parts[0], Poly):
            predicate = op.text.split()[0].rstrip(",")
            if predicate[0] == "u":
                self._unsigned(op, parts, given)
            return self._integers.settled(compare(_RELATIONS[predicate[-2:]], *parts))
        if not isinstance(parts[0], Formula):
            raise _refusal(op)
        if name == "extui":
            return self._integers.choose(parts[0], poly(1), ZERO)
        if name in ("andi", "ori"):
            return every(parts) if name == "andi" else some(parts)
        if name == "xori":
            return every([some(parts), negation(every(parts))])
        raise _refusal(op)

    def _integer(self, name: str, op: Op, parts: list[Poly], given: Given) -> Poly:
        left, right, integers = parts[0], parts[-1], self._integers
        if name.endswith("ui"):
            self._unsigned(op, parts, given)
        if name in ("extsi", "extui"):
            return left
        if name in ("minsi", "maxsi"):
            return integers.extreme(name == "maxsi", left, right, given)
        if name in ("divsi", "remsi", "divui", "remui"):
            return self._truncated(op, left, right, given)[name.startswith("rem")]
        if name in ("addi", "subi", "muli", "trunci"):
            results = {"addi": left + right, "subi": left - right, "muli": left * right}
            return self._fit(op, results.get(name, left), given, _WORDS[name])
        if right.constant is None or right.constant < 0:
            raise _refusal(op)
        constant = int(right.constant)
        if name in ("shli", "shrsi", "shrui") and constant < _bits(op):
            if name == "shli":
                return self._fit(op, left * 2**constant, given, "shift")
            return integers.divide(left, poly(2**constant), given)[0]
        if name in ("andi", "ori", "xori") and constant:
            # The constant's bits must be one run, and those of the other operand are cut out.
            low = constant & -constant
            if (constant + low).bit_count() == 1:
                above = integers.divide(left, poly(low), given)[0]
                common = integers.divide(above, poly(constant // low + 1), given)[1] * low
                return {"andi": common, "ori": left + right - common}.get(
                    name, left + right - 2 * common
                )
        raise _refusal(op)

    def _truncated(self, op: Op, top: Poly, bottom: Poly, given: Given) -> tuple[Poly, Poly]:
        """Division rounds towards zero, and by zero is undefined even in a masked lane."""
        integers = self._integers
        if not integers.shows((), at_least(bottom, 1)):
            raise NotUnderstood(f"a divisor that may not be positive ({op.line})")
        down = integers.divide(top, bottom, given)
        if integers.shows(given, at_least(top, 0)):
            return down
        if self._launch.generalised:  # between two constexprs it rounds down
            raise NotUnderstood(f"a division of what may be negative ({op.line})")
        quotient = integers.choose(
            at_least(top, 0), down[0], -integers.divide(-top, bottom, given)[0]
        )
        return quotient, top - quotient * bottom

    def _fit(self, op: Op, result: Poly, given: Given, what: str) -> Poly:
        bits = _bits(op)
        if bits < 32 and self._launch.generalised:  # a constexpr would take the narrow type
            raise _refusal(op)
        fits = inside(result, -(2 ** (bits - 1)), 2 ** (bits - 1))
        self.checks.append(Check(given, fits, f"an int{bits} {what}, {result}, wraps", op.line))
        return result

    def _unsigned(self, op: Op, parts: list[Poly], given: Given) -> None:
        """Integers are read as signed, which an unsigned operation agrees with from 0 up."""
        fits = every(at_least(part, 0) for part in parts)
        self.checks.append(Check(given, fits, "a negative integer is read as unsigned", op.line))

    @staticmethod
    def _number(op: Op, value: object) -> Poly:
        if not isinstance(value, Poly):
            raise _refusal(op)
        return value


def _bits(op: Op) -> int:
    return int(op.element.removeprefix("i"))


def _refusal(op: Op) -> NotUnderstood:
    return NotUnderstood(f"this use of {op.name} is not understood ({op.line})")


def _constant(op: Op) -> Any:
    text = op.text.partition(" : ")[0].strip().removeprefix("dense<").removesuffix(">")
    if text in ("true", "false"):
        return TRUE if text == "true" else FALSE
    if "f" not in op.element and re.fullmatch(r"-?\d+", text):
        return poly(int(text))
    if re.fullmatch(r"-?\d+\.\d*([eE][-+]?\d+)?", text):
        return real(exact(float(text)))
    if re.fullmatch(r"0x[\dA-F]{4,16}", text):  # an infinity or a NaN
        return real(UNDEFINED)
    raise _refusal(op)


def _varies(value: Value, loop: Op) -> bool:
    op = value.op
    if loop not in op.loops:
        return False
    fixed = op.name not in ("counter", "carried", "scf.if", "scf.for", "tt.load")
    return not fixed or any(_varies(operand, loop) for operand in op.operands)
