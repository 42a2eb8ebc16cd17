"""The meaning of Triton's IR, for one symbolic lane of one symbolic program."""

import math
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
    equal,
    every,
    negation,
    some,
)
from ropespec.proofs.kernels.polynomial import UNDEFINED, ZERO, Poly, poly
from ropespec.proofs.kernels.symbolic.integers import Given, Integers, also
from ropespec.proofs.kernels.symbolic.memory import (
    Access,
    Binding,
    Buffer,
    Content,
    Touch,
    agree,
    flat,
    ranging,
)
from ropespec.proofs.kernels.symbolic.reals import Real, either, real
from ropespec.proofs.kernels.triton.arithmetic import Arithmetic, as_integer, constant_of
from ropespec.proofs.kernels.triton.ir import Block, IrFunction, IrValue, Op


class Pointer(NamedTuple):
    """A pointer's value is a tuple of these: one for each tensor that it may lead into."""

    buffer: Buffer
    offset: Poly
    when: Formula = TRUE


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
        ops = [op for op in self.function.ops if op.name in ("tt.load", "tt.store")]
        return [Lanes(self, op, buffer) for op in ops for buffer in self._buffers(op.operands[0])]

    def _buffers(self, pointer: IrValue) -> dict[Buffer, None]:
        """Those that it may lead into, without asking the solver."""
        op = pointer.op
        if op.name == "argument":
            return {self.arguments[op.order].buffer: None}
        if op.name == "scf.for":
            raise NotUnderstood(f"a value that a loop leaves behind ({op.line})")
        if op.name == "carried" and op.block.loop:
            sources = [op.block.loop.operands[3 + pointer.number]]
        elif op.name == "scf.if":
            sources = [region.yielded[pointer.number] for region in op.regions]
        else:
            skipped = op.name == "arith.select"
            sources = list(op.operands[skipped : 1 if op.name == "tt.addptr" else None])
        return {buffer: None for source in sources for buffer in self._buffers(source)}


@dataclass(frozen=True)
class Lanes:
    """A load or a store, as far as it leads into one tensor."""

    launch: Launch
    op: Op
    buffer: Buffer

    @property
    def line(self) -> str:
        return self.op.line

    @property
    def stores(self) -> bool:
        return self.op.name == "tt.store"

    def touch(self, binding: Binding, given: Given = ()) -> Touch:
        op, buffer, walk = self.op, self.buffer, Walk(self.launch, binding)
        lanes, given = walk.enter(op, given)
        index, masks = tuple(lanes.values()), op.operands[1 + self.stores :][:1]
        given = also(given, *(walk.value(mask, index, given) for mask in masks))
        pointers = walk.value(op.operands[0], index, given)
        never = Pointer(buffer, ZERO, FALSE)
        _, address, when = next((each for each in pointers if each.buffer is buffer), never)
        given = also(given, when)
        if self.stores and buffer.whole:
            raise NotUnderstood(f"a store of integers ({op.line})")
        digits = buffer.digits(self.launch.integers, address, given)

        def value() -> Real:
            stored: Real = walk.value(op.operands[1], index, given)
            return stored

        return Touch(
            buffer, given, address, digits, walk.variables | lanes, value, walk.arithmetic.checks
        )

    def precedes(self, later: Access, own: Touch, other: Touch) -> Formula:
        """A lane may overwrite what it has read. Another lane may be another thread."""
        if self.stores or not isinstance(later, Lanes):
            return FALSE
        shared = [name for name in own.variables if name in other.variables]
        together = agree(own, other, (name for name in shared if not name.startswith("lane")))
        ops = self.launch.function.ops[self.op.order : later.op.order]
        if any("barrier" in op.name and op.block is self.op.block for op in ops):
            return together
        if math.prod(self.op.shape) != math.prod(later.op.shape):
            return FALSE
        return every([together, equal(self._lane(own), later._lane(other))])

    def _lane(self, touch: Touch) -> Poly:
        index = [value for name, value in touch.variables.items() if name.startswith("lane")]
        return flat(index, self.op.shape)


class Walk:
    def __init__(self, launch: Launch, binding: Binding) -> None:
        self._launch, self._integers, self._binding = launch, launch.integers, binding
        self.variables: dict[str, Poly] = {}
        self.arithmetic = Arithmetic(launch.integers, launch.generalised)
        self._known: dict[tuple[IrValue, Index, Given], Any] = {}

    def enter(self, op: Op, given: Given) -> tuple[dict[str, Poly], Given]:
        """One lane of one program, and the condition under which it runs the operation."""
        programs, given = ranging(self._launch.grid, "program", self._binding, given)
        self.variables |= programs
        given = also(given, self.reaches(op.block, given))
        return ranging([poly(size) for size in op.shape], "lane", self._binding, given)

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
        """A polynomial, a formula, a tuple of `Pointer`s or a `Real`."""
        key = (value, index, given)
        if key not in self._known:
            self._known[key] = self._evaluate(value, index, given)
        return self._known[key]

    def _evaluate(self, value: IrValue, index: Index, given: Given) -> Any:
        op, launch = value.op, self._launch
        name = op.name.partition(".")[2] or op.name
        if name == "argument":
            argument = launch.arguments[op.order]
            return (argument,) if isinstance(argument, Pointer) else argument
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
            return _advanced(parts[0], as_integer(op, parts[1]))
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
        for arm, claim in zip(arms, (when, negation(when)), strict=True):
            if also(given, claim) == given:
                return self.value(*arm, given)
        then = self.value(*arms[0], also(given, when))
        otherwise = self.value(*arms[1], also(given, negation(when)))
        if isinstance(then, Real):
            return either(when, then, otherwise)
        if isinstance(then, Formula):
            return some([every([when, then]), every([negation(when), otherwise])])
        if isinstance(then, Poly):
            return self._integers.choose(when, then, otherwise)
        merged = {each.buffer: each._replace(when=every([when, each.when])) for each in then}
        for buffer, offset, own in otherwise:
            pointer = Pointer(buffer, offset, every([negation(when), own]))
            if first := merged.get(buffer):
                offset = self._integers.choose(when, first.offset, offset)
                always = own == TRUE and len(then) == 1
                pointer = Pointer(
                    buffer, offset, TRUE if always else some([first.when, pointer.when])
                )
            merged[buffer] = pointer
        return tuple(merged.values())

    def _load(self, op: Op, index: Index, given: Given) -> Any:
        pointer, *rest = op.operands
        mask = self.value(rest[0], index, given) if rest else TRUE
        loaded, whole = None, "f" not in op.element
        choose: Any = self._integers.choose if whole else either
        for buffer, address, when in self.value(pointer, index, also(given, mask)):
            active = also(given, mask, when)
            held = self._launch.before[buffer](
                buffer.digits(self._integers, address, active), active
            )
            loaded = held if loaded is None else choose(when, held, loaded)
        if mask == TRUE:
            return loaded
        if len(rest) > 1:
            other = self.value(rest[1], index, also(given, negation(mask)))
        elif whole:
            other = self._integers.define(f"undefined#{self._integers.fresh()}", TRUE)
        else:
            other = real(UNDEFINED)
        return choose(mask, loaded, other)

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
        if isinstance(start, tuple):
            return _advanced(start, grown)
        return self.arithmetic.fit(update, start + grown, given, "sum")


def _advanced(pointers: tuple[Pointer, ...], by: Poly) -> tuple[Pointer, ...]:
    return tuple(pointer._replace(offset=pointer.offset + by) for pointer in pointers)


def _varies(value: IrValue, loop: Op) -> bool:
    op = value.op
    if loop not in op.loops:
        return False
    fixed = op.name not in ("counter", "carried", "scf.if", "scf.for", "tt.load")
    return not fixed or any(_varies(operand, loop) for operand in op.operands)
