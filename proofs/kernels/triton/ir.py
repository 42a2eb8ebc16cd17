"""Reads Triton's IR from its text. An operation or attribute that is not listed is refused."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ropespec.proofs.kernels import NotUnderstood

_OPERATIONS = {
    "tt": "get_program_id get_num_programs make_range splat broadcast expand_dims reshape trans "
    "join split addptr load store return precise_divf precise_sqrt extern_elementwise",
    "arith": "constant addi subi muli divsi remsi divui remui minsi maxsi andi ori xori shli shrsi "
    "shrui cmpi select extsi extui trunci extf truncf addf subf mulf divf negf sitofp uitofp",
    "math": "fma cos sin exp exp2 log log2 sqrt rsqrt",
    "llvm": "intr.assume",
    "scf": "for if yield",
    "cf": "br cond_br",
    "gpu": "barrier",
    "ttg": "barrier",
}
KNOWN = frozenset(f"{space}.{name}" for space, of in _OPERATIONS.items() for name in of.split())
# The others either say what an operation does, or only tune a cache.
_ATTRIBUTES = frozenset(
    {"start", "end", "axis", "order", "cachePolicy", "cache_modifier", "eviction_policy"}
    | {"cacheModifier", "evictionPolicy", "tt.num_stages", "tt.loop_unroll_factor"}
    | {"libname", "libpath", "pure", "symbol"}
)
HINTS = ("tt.contiguity", "tt.constancy", "tt.divisibility")
_ELEMENTS = re.compile(r"i1|i8|i16|i32|i64|f16|bf16|f32|f64|!tt\.ptr<(i32|i64|f16|bf16|f32|f64)>")
_HINT = re.compile(rf"({'|'.join(HINTS)}) = dense<\[?(\d+(?:, \d+)*)\]?> : tensor<(\d+)xi32>")
_NAME = r"%[\w$.-]+(?:#\d+)?"
_STATEMENT = re.compile(r"(?:(%[^=]*?) = )?([\w.]+)(.*)")


@dataclass(frozen=True)
class IrValue:
    op: "Op"
    number: int = 0


@dataclass(eq=False)
class Block:
    """Runs if any of its entries does: a block, and a condition with the truth that it needs."""

    entries: list[tuple["Block", IrValue | None, bool]] = field(default_factory=list)
    loop: "Op | None" = None  # the loop whose body it is
    yielded: tuple[IrValue, ...] = ()


@dataclass(eq=False)
class Op:
    name: str  # or argument, counter, carried
    block: Block
    text: str = ""
    operands: tuple[IrValue, ...] = ()
    shape: tuple[int, ...] = ()
    element: str = ""
    line: str = ""
    order: int = 0
    regions: list[Block] = field(default_factory=list)
    hints: dict[str, list[int]] = field(default_factory=dict)

    def attribute(self, name: str) -> list[int]:
        found = re.search(rf"\b{name} = (?:array<i32: )?(-?\d+(?:, \d+)*)", self.text)
        if not found:
            raise NotUnderstood(f"{self.name} has no {name} ({self.line})")
        return [int(number) for number in found[1].split(",")]

    def hint(self, name: str) -> list[int]:
        """What it promises for each axis, if it makes this promise."""
        sizes = self.hints.get(name, [])
        if sizes and len(sizes) != max(1, len(self.shape)):
            raise NotUnderstood(f"{name} that does not fit its value's axes ({self.line})")
        return sizes

    @property
    def loops(self) -> list["Op"]:
        """Those around it, the outermost first."""
        loops, block = [], self.block
        while block.entries:
            loops += [block.loop] if block.loop else []
            block = block.entries[0][0]
        return loops[::-1]


@dataclass(frozen=True)
class IrFunction:
    arguments: tuple[Op, ...]
    ops: tuple[Op, ...]
    files: frozenset[str]


def parse(text: str) -> IrFunction:
    return _Parser(text).function()


class _Parser:
    def __init__(self, text: str) -> None:
        self._locations = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
        self._lines = [line.strip() for line in text.splitlines() if not line.startswith("#loc")]
        self._scopes: list[dict[str, IrValue]] = [{}]
        self._ops: list[Op] = []
        self._labels: dict[str, Block] = {}

    def function(self) -> IrFunction:
        headers = [line for line in self._lines if line.startswith("tt.func")]
        if len(headers) != 1:
            raise NotUnderstood("a Triton function that is not inlined")
        if re.search(r"%\S+: \S+ \{", headers[0]):
            raise NotUnderstood("an argument with attributes")
        block = Block()
        arguments: list[Op] = []
        for name, kind in re.findall(rf"({_NAME}): (\S+)", headers[0]):
            arguments.append(Op("argument", block, element=_type(kind)[1], order=len(arguments)))
            self._scopes[0][name] = IrValue(arguments[-1])
        self._body(iter(self._lines[self._lines.index(headers[0]) + 1 :]), block)
        files = {file for at in self._locations.values() for file in re.findall(r'"(.+)":\d', at)}
        return IrFunction(tuple(arguments), tuple(self._ops), frozenset(files))

    def _body(self, lines: Iterator[str], block: Block) -> str:
        """Reads up to a closing brace, and returns its line."""
        for line in lines:
            if line.startswith("}"):
                return line
            if label := re.match(r"(\^\w+):", line):
                block = self._labels.setdefault(label[1], Block())
            elif statement := _STATEMENT.fullmatch(line):
                self._statement(statement, block, lines)
            else:
                raise NotUnderstood(f"the IR's line {line[:60]!r}")
        raise NotUnderstood("IR that ends early")

    def _statement(self, statement: re.Match[str], block: Block, lines: Iterator[str]) -> None:
        results, name, rest = statement.groups("")
        text, _, location = rest.partition(" loc(")
        op = Op(name, block, text, line=self._line(location), order=len(self._ops))
        self._ops.append(op)
        if name not in KNOWN:
            raise NotUnderstood(f"the operation {name} is not understood ({op.line})")
        for hint, listed, count in _HINT.findall(text):
            sizes = [int(size) for size in listed.split(",")]
            op.hints[hint] = sizes * (int(count) // len(sizes))
        op.text = text = re.sub(r" \{[, ]*\}", "", _HINT.sub("", text))
        _refuse_attributes(op, text)
        if name == "scf.for":
            self._loop(op, lines)
        else:
            op.operands = tuple(map(self._value, re.findall(_NAME, text)))
        if name == "scf.if":
            self._branches(op, lines)
        elif name == "scf.yield":
            block.yielded = op.operands
        elif name.startswith("cf."):
            self._jump(op)
        elif (results and name != "scf.for") or name == "tt.store":
            self._set_type(op)
        for number, result in enumerate(_result_names(results)):
            self._scopes[-1][result] = IrValue(op, number)

    def _set_type(self, op: Op) -> None:
        if op.name == "arith.constant" and op.text.strip() in ("true", "false"):
            op.element = "i1"
            return
        types = op.text.rpartition(" : ")[2]
        if op.name == "tt.addptr":
            types = types.partition(", ")[0]
        op.shape, op.element = _type(re.split(" -> | to |, ", types)[-1])
        if op.name == "tt.load":
            op.element = op.element.removeprefix("!tt.ptr<").removesuffix(">")
        elif op.name == "arith.cmpi":
            op.element = "i1"

    def _region(self, op: Op, block: Block, names: dict[str, IrValue], lines: Iterator[str]) -> str:
        op.regions.append(block)
        self._scopes.append(names)
        closing = self._body(lines, block)
        self._scopes.pop()
        text, _, location = closing.partition(" loc(")
        op.line = self._line(location)
        _refuse_attributes(op, text)
        return text

    def _loop(self, op: Op, lines: Iterator[str]) -> None:
        counter, start, stop, step, *carried = re.findall(_NAME, op.text)
        op.operands = tuple(map(self._value, (start, stop, step, *carried[1::2])))
        op.element = _type(op.text.rpartition(" : ")[2].removesuffix(" {"))[1]
        body = Block([(op.block, None, True)], op)
        names = {counter: IrValue(Op("counter", body, element=op.element))}
        carrier = Op("carried", body)
        names |= {name: IrValue(carrier, number) for number, name in enumerate(carried[::2])}
        self._region(op, body, names, lines)

    def _branches(self, op: Op, lines: Iterator[str]) -> None:
        if "else" in self._region(op, Block([(op.block, op.operands[0], True)]), {}, lines):
            self._region(op, Block([(op.block, op.operands[0], False)]), {}, lines)

    def _jump(self, op: Op) -> None:
        if "(" in op.text:
            raise NotUnderstood(f"a branch that carries values ({op.line})")
        condition = op.operands[0] if op.operands else None
        for label, truth in zip(re.findall(r"\^\w+", op.text), (True, False), strict=False):
            target = self._labels.setdefault(label, Block())
            # What runs later then stands later in the text, which `disjoint` relies on.
            if any(each.block is target and each.name != "tt.return" for each in self._ops):
                raise NotUnderstood(f"a branch that goes back ({op.line})")
            target.entries.append((op.block, condition, truth))

    def _value(self, name: str) -> IrValue:
        for scope in reversed(self._scopes):
            if name in scope:
                return scope[name]
        raise NotUnderstood(f"the IR uses {name} before defining it")

    def _line(self, location: str) -> str:
        """The innermost place in the user's code."""
        while reference := re.search(r"#loc\d*", location):
            known = self._locations.get(reference[0], "")
            location = location[: reference.start()] + known + location[reference.end() :]
        for file, line in re.findall(r'"([^"]+)":(\d+)', location):
            if "triton/language" not in file:
                return f"{Path(file).name}, line {line}"
        return "no line is known"


def _result_names(results: str) -> list[str]:
    names = []
    for name, count in re.findall(r"(%[\w$.-]+)(?::(\d+))?", results):
        names += [f"{name}#{number}" for number in range(int(count))] if count else [name]
    return names


def _type(text: str) -> tuple[tuple[int, ...], str]:
    tensor = re.fullmatch(r"tensor<((?:\d+x)+)(.+)>", text.strip())
    sizes, element = tensor.groups() if tensor else ("", text.strip())
    if not _ELEMENTS.fullmatch(element):
        raise NotUnderstood(f"the type {element} is not understood")
    return tuple(map(int, sizes.split("x")[:-1])), element


def _refuse_attributes(op: Op, text: str) -> None:
    words = set(re.findall(r"(?<![%\w.$-])([A-Za-z][\w.]*) = ", text)) - _ATTRIBUTES
    words |= set(re.findall(r"(?<![%\w.$-])(allow_reorder|unsigned|fastmath)\b", text))
    if words:
        raise NotUnderstood(f"{op.name} with {min(words)} is not understood ({op.line})")
