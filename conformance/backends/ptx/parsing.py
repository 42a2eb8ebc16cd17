"""Reads the text of a PTX function into one list of instructions, with its calls inlined."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from math import prod
from pathlib import PurePath

import numpy as np

from ropespec.conformance.backends.ptx.syntax import (
    CARRY,
    SINK,
    TYPES,
    Address,
    Identifier,
    Immediate,
    Instruction,
    Operand,
    Register,
    Variable,
    leaves,
)

Scope = ChainMap[str, Operand]

LABEL = "label"  # the opcode of what marks a label's place in the list

_STATEMENT = re.compile(
    r"\s*(?:(?P<brace>[{}])|\.loc\s(?P<loc>[^\n]*)|(?P<label>[\w$%]+)\s*:(?!:)|(?P<text>[^;]*);)"
)
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w%$]+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\s*(\{[^}]*\}|\[[^]]*\]|\([^)]*\)|[^,]+)\s*,?")
_DECLARATOR = re.compile(r"([\w$%]+)\s*(?:<(\d+)>)?((?:\s*\[\d*\])*)\s*$")
_SPECIAL = re.compile(
    r"%(n?(tid|ctaid|clusterid)\.[xyz]|laneid|warpid|lanemask_\w\w|dynamic_sm\w+)"
)
_NO_RESULT = {"st", "stmatrix", "red", "cp", "bra", "brx", "bar", "barrier", "nanosleep"}
# Headers of the toolkit, of C++ and of Triton, whose lines would tell a user nothing.
_LIBRARY = re.compile(r"/targets/[^/]+/include/|/nvidia/.*include/|/c\+\+/|/triton/language/")


@dataclass(frozen=True)
class FunctionText:
    results: str  # the declarations of these, between commas
    parameters: str
    directives: str
    body: str


@dataclass
class Listing:
    """Grows as a kernel and the functions that it calls are added."""

    functions: Mapping[str, FunctionText]
    variables: Mapping[str, Variable]  # the module's
    files: Mapping[int, str]
    instructions: list[Instruction] = field(default_factory=list)
    # A function that is inlined twice still has one of each of its shared variables.
    _shared: dict[tuple[str, int], list[Variable]] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=count)

    def label(self) -> Identifier:
        return Identifier(f"label {next(self._numbers)}")

    def add(
        self, name: str, given: Mapping[str, Operand], callers: tuple[str, ...] = (), site: str = ""
    ) -> None:
        """`given` is what its parameters stand for, and `site` is where it is called."""
        statements = list(self._statements(name, ChainMap(dict(given), {**self.variables})))
        end = self.label()
        for statement, scope, frames in statements:
            if isinstance(statement, Identifier):
                self._mark(statement)
                continue
            place = ", called from ".join(dict.fromkeys(filter(None, [*frames, site])))
            instruction = _instruction(statement, scope, place or "an unknown line")
            if instruction.opcode == "ret":
                self.instructions.append(Instruction("bra", (), (), (end,), instruction.guard))
            elif instruction.opcode == "call":
                self._call(instruction, (*callers, name))
            else:
                self.instructions.append(instruction)
        self._mark(end)

    def _mark(self, label: Identifier) -> None:
        self.instructions.append(Instruction(LABEL, operands=(label,)))

    def _call(self, call: Instruction, callers: tuple[str, ...]) -> None:
        name = next((each.text for each in call.operands if isinstance(each, Identifier)), "")
        actual = [part for each in call.operands if isinstance(each, tuple) for part in each]
        function = self.functions.get(name)
        if name == "__assertfail":
            self.instructions.append(replace(call, opcode="trap", modifiers=(), operands=()))
        elif function and name not in callers and ".reg" not in function.parameters:
            formal = declared(f"{function.results},{function.parameters}", "local")
            after = self.label()
            if call.guard:
                self.instructions.append(skipping(call, after))
            given = dict(zip((each.name for each in formal), actual, strict=True))
            self.add(name, given, callers, call.place)
            self._mark(after)
        elif name != "vprintf":  # it is left for the executor to refuse, if a thread gets there
            self.instructions.append(replace(call, opcode=f"call {name}".strip(), modifiers=()))

    def _statements(
        self, name: str, scope: Scope
    ) -> Iterator[tuple[str | Identifier, Scope, list[str]]]:
        """A scope is whole only after the last of them, since a branch may precede its label."""
        frames: list[str] = []
        chains: dict[tuple[str, ...], list[str]] = {}
        label = ""
        for found in _STATEMENT.finditer(self.functions[name].body):
            text = found["text"]
            if found["brace"]:
                scope = scope.new_child() if found["brace"] == "{" else scope.parents
            elif found["loc"]:
                here, *outer = re.findall(r"(?:^|inlined_at)\s*(\d+) (\d+) (\d+)", found["loc"])
                called_from = chains.get(outer[0], [self._line(*outer[0])]) if outer else []
                chains[here] = [self._line(*here), *called_from]
                # Line 0 is code that the compiler has moved or made up, most often for the last.
                frames = chains[here] if any(chains[here]) else frames
            elif found["label"]:
                label = found["label"]
                scope[label] = marked = self.label()
                yield marked, scope, frames
            elif text.startswith(".branchtargets"):
                scope[label] = tuple(map(Identifier, re.findall(r"[\w$%]+", text)[1:]))
            elif text.startswith(".reg"):
                scope.update(_registers(text, next(self._numbers)))
            elif space := re.match(r"\.(shared|local|param)\b", text):
                # What is passed to a function lies in the thread's own memory.
                own = declared(text, "shared" if space[1] == "shared" else "local")
                if space[1] == "shared":
                    own = self._shared.setdefault((name, found.start()), own)
                scope.update({variable.name: variable for variable in own})
            elif text and not text.startswith("."):
                yield text, scope, frames

    def _line(self, file: str, line: str, _column: str) -> str:
        path = self.files.get(int(file), "")
        own = path and int(line) and not _LIBRARY.search(path)
        return f"{PurePath(path).name}, line {line}" if own else ""


def skipping(instruction: Instruction, label: Identifier) -> Instruction:
    """The branch that the threads take for which an instruction's guard is false."""
    assert instruction.guard
    unless = replace(instruction.guard, negated=not instruction.guard.negated)
    return Instruction("bra", (), (), (label,), unless, instruction.place)


def declared(text: str, space: str) -> list[Variable]:
    variables, size = [], 0
    for part in filter(str.strip, text.split(",")):
        size = element_size(part) or size
        found = _DECLARATOR.search(part)
        assert found
        counts = [int(each or 0) for each in re.findall(r"\[(\d*)\]", found[3])]
        variables.append(Variable(found[1], space, size * prod(counts)))
    return variables


def element_size(declaration: str) -> int:
    words = re.findall(r"\.(\w+)", declaration)
    lanes = prod(int(word[1]) for word in words if word in ("v2", "v4"))
    return lanes * sum(TYPES[word].bits // 8 for word in words if word in TYPES)


def _registers(text: str, number: int) -> dict[str, Operand]:
    kind = re.findall(r"\.(\w+)", text)[-1]
    if kind not in TYPES:  # an instruction that uses one is then not understood
        return {}
    names = []
    for name, many, _ in (_DECLARATOR.findall(part)[0] for part in text.split(",")):
        names += [f"{name}{index}" for index in range(int(many))] if many else [name]
    return {name: Register(f"{name} {number}", TYPES[kind].bits) for name in names}


def _instruction(text: str, scope: Scope, place: str) -> Instruction:
    found = _INSTRUCTION.match(text)
    assert found
    opcode, *modifiers = found[2].split(".")
    guard = _operand(found[1], scope) if found[1] else None
    assert isinstance(guard, Register | None)
    operands = [_operand(each, scope) for each in _OPERAND.findall(found[3].strip())]
    results: Sequence[Operand] = ()
    has_result = opcode not in (*_NO_RESULT, "call") or ("red" in modifiers and "bar" in opcode)
    if operands and has_result and not isinstance(operands[0], Address):
        results = [*leaves(operands.pop(0)), *[CARRY] * ("cc" in modifiers)]
    operands += [CARRY] * (opcode in ("addc", "subc", "madc"))
    registers = tuple(each for each in results if isinstance(each, Register))
    if len(registers) < len(results):
        opcode += " into a register of this kind"
    return Instruction(opcode, tuple(modifiers), registers, tuple(operands), guard, place)


def _operand(text: str, scope: Scope) -> Operand:
    text = text.strip()
    if text[0] in "{(":
        return tuple(_operand(part, scope) for part in text[1:-1].split(",") if part.strip())
    if "|" in text:
        return tuple(_operand(part, scope) for part in text.split("|"))
    if text[0] == "[":
        base, _, offset = text[1:-1].partition("+")
        with suppress(ValueError):
            return Address(_operand(base, scope), int(offset.replace(" ", "") or "0", 0))
    if text[0] == "!" and isinstance(register := _operand(text[1:], scope), Register):
        return replace(register, negated=True)
    if (known := scope.get(text)) is not None:
        is_table = isinstance(known, tuple)  # of labels, for an indexed branch
        return tuple(scope[each.text] for each in known) if is_table else known  # type: ignore[union-attr]
    if _SPECIAL.fullmatch(text):
        return Register(text, 32)
    return SINK if text == "_" else immediate(text) or Identifier(text)


def immediate(text: str) -> Immediate | None:
    if found := re.fullmatch(r"(-?)0[fFdD]([0-9a-fA-F]{8}|[0-9a-fA-F]{16})", text):
        value = np.frombuffer(bytes.fromhex(found[2]), f">f{len(found[2]) // 2}")[0]
        return Immediate(-value if found[1] else value)
    if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|0[bB][01]+|0|[1-9]\d*)U?", text):
        return Immediate(int(text.removesuffix("U"), 0))
    if re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", text) and not text.lstrip("-").isdigit():
        return Immediate(np.float64(text))
    return Immediate(32) if text == "WARP_SZ" else None
