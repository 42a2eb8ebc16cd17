"""The meaning of Triton's IR, for one symbolic lane of one symbolic program."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.expected import Index
from ropespec.proofs.kernels.formulas import (
    FALSE,
    TRUE,
    Formula,
    at_least,
    below,
    every,
    negation,
    some,
)
from ropespec.proofs.kernels.polynomial import UNDEFINED, ZERO, Poly, poly
from ropespec.proofs.kernels.triton.arithmetic import Arithmetic, as_integer, constant_of
from ropespec.proofs.kernels.triton.integers import Given, Integers, also
from ropespec.proofs.kernels.triton.ir import Block, IrFunction, IrValue, Op
from ropespec.proofs.kernels.triton.memory import (
    Binding,
    Buffer,
    Content,
    Touch,
    flat,
    ranging,
)
from ropespec.proofs.kernels.triton.reals import Real, either, real


class Pointer(NamedTuple):
    buffer: Buffer
    offset: Poly


@dataclass(frozen=True, eq=False)
class Launch:
    integers: Integers
    function: IrFunction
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
        if buffer is not self.buffer:
            raise NotUnderstood(f"a pointer into one of two tensors ({op.line})")
        if self.stores and buffer.whole:
            raise NotUnderstood(f"a store of integers ({op.line})")
        digits = buffer.digits(self.launch.integers, address, given)

        def value() -> Real:
            stored: Real = walk.value(op.operands[1], index, given)
            return stored

        return Touch(
            buffer, given, address, digits, walk.variables | lanes, value, walk.arithmetic.checks
        )


class _Walk:
    def __init__(self, launch: Launch, binding: Binding) -> None:
        self._launch, self._integers, self._binding = launch, launch.integers, binding
        self.variables: dict[str, Poly] = {}
        self.arithmetic = Arithmetic(launch.integers, launch.generalised)
        self._known: dict[tuple[IrValue, Index, Given], Any] = {}

    def reaches(self, block: Block, given: Given) -> Formula:
        ways = []
        for source, condition, truth in block.entries:
            route = self.reaches(source, given)
            if condition:
                taken = self.value(condition, (), also(given, route))
                route = every([route, taken if truth else negation(taken)])
            if block.loop:
                route = every([route, self._iterates(block.loop, also(given, route))])
            ways.append(route)
        return some(ways) if ways else TRUE

    def _iterates(self, loop: Op, given: Given) -> Formula:
        name = f"turn{loop.order}"
        turn = self.variables[name] = self._binding(name)
        start, stop, step = (self.value(bound, (), given) for bound in loop.operands[:3])
        if not self._integers.shows(given, at_least(step, 1)):
            raise NotUnderstood(f"a loop whose step may not be positive ({loop.line})")
        running = every([at_least(turn, 0), below(start + turn * step, stop)])
        self.arithmetic.fit(loop, start + (turn + 1) * step, also(given, running), "loop counter")
        return running

    def value(self, value: IrValue, index: Index, given: Given) -> Any:
        """A polynomial, a formula, a `Pointer` or a `Real`."""
        key = (value, index, given)
        if key not in self._known:
            self._known[key] = self._evaluate(value, index, given)
        return self._known[key]

    def _evaluate(self, value: IrValue, index: Index, given: Given) -> Any:
        op, launch = value.op, self._launch
        name = op.name.partition(".")[2] or op.name
        if name == "argument":
            return launch.arguments[op.order]
        if name == "constant":
            return constant_of(op)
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
            return Pointer(parts[0].buffer, parts[0].offset + as_integer(op, parts[1]))
        return self.arithmetic.apply(name, op, parts, given)

    def _moved(self, name: str, value: IrValue, index: Index, given: Given) -> Index:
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

    def _select(
        self, op: Op, when: Formula, arms: list[tuple[IrValue, Index]], given: Given
    ) -> Any:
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

    def _in_loop(self, value: IrValue, index: Index, given: Given) -> Any:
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
        grown = turn * as_integer(update, self.value(update.operands[1], index, given))
        if isinstance(start, Pointer):
            return Pointer(start.buffer, start.offset + grown)
        return self.arithmetic.fit(update, start + grown, given, "sum")


def _varies(value: IrValue, loop: Op) -> bool:
    op = value.op
    if loop not in op.loops:
        return False
    fixed = op.name not in ("counter", "carried", "scf.if", "scf.for", "tt.load")
    return not fixed or any(_varies(operand, loop) for operand in op.operands)
