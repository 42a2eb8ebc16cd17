"""A kernel's code, with each instruction's step wrapped in one that keeps the shadow."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import cast

import numpy as np

from ropespec.conformance.backends.ptx.flow import BasicBlock, basic_blocks
from ropespec.conformance.backends.ptx.instructions import step_for
from ropespec.conformance.backends.ptx.instructions.moves import requester
from ropespec.conformance.backends.ptx.instructions.warps import is_barrier, members_of
from ropespec.conformance.backends.ptx.lanes import TILES, WARP, narrowed
from ropespec.conformance.backends.ptx.module import Entry
from ropespec.conformance.backends.ptx.syntax import (
    PREDICATE,
    Address,
    Array,
    DataType,
    Instruction,
    Operand,
    Register,
    Variable,
    leaves,
    unsigned,
)
from ropespec.conformance.backends.ptx.threads import Step, Threads, reader
from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.cuda.words import (
    UNWRITTEN,
    Lost,
    NoPolynomial,
    Word,
    is_plain,
    lost_in,
    plain,
    tokens_in,
)
from ropespec.verification.cuda.meanings import Meaning, lost_by, meaning_of, resized
from ropespec.verification.cuda.memory import ShadowMemory, numbers_of
from ropespec.verification.cuda.tables import Shadow, over_slots, step_over_slots, table_of

_MOST_ROWS = 2**10  # that a position may look up, since each is tried
# The masks with which a warp's operation orders just the lanes that the executor takes it to.
_TILE_MASKS = [2**size - 1 << at for size in (*TILES, 1) for at in range(0, WARP, size)]
# What these give depends on how the card schedules its warps.
_SCHEDULED = ("activemask", "elect")


@dataclass
class _Active:
    """The threads that execute one instruction."""

    threads: Threads
    mask: Array
    memory: ShadowMemory
    instruction: Instruction

    @cached_property
    def numbers(self) -> list[int]:
        return numbers_of(self.threads.batch, self.mask)

    def dependent(self, names: Iterable[str]) -> list[int]:
        """Those in which any of these registers is not plain."""
        shadows = [held for name in names if (held := self.memory.registers.get(name))]
        return sorted(set[int]().union(*shadows).intersection(self.numbers)) if shadows else []

    def require_plain(self, names: Iterable[str], what: str, but: Container[int] = ()) -> None:
        for name in names:
            for thread in (each for each in self.dependent([name]) if each not in but):
                lost = lost_in(word := self.memory.registers[name][thread])
                origin = lost.origin if lost else "a slot" if tokens_in([word]) else "the inputs"
                raise NotUnderstood(f"{what} ({self.instruction.place}) depends on {origin}")

    def values(self, operand: Operand, type: DataType, among: Sequence[int]) -> list[int]:
        """In the call on zeros."""
        held = reader(operand, type)(self.threads).view(unsigned(max(type.bits, 8)))
        return list(np.broadcast_to(held, self.threads.batch.shape).ravel()[among].tolist())

    def words(self, operand: Operand, type: DataType, among: Sequence[int]) -> list[Word]:
        shadow = (
            self.memory.registers.get(operand.name, {}) if isinstance(operand, Register) else {}
        )
        size = max(type.bits // 8, 1)
        pairs = zip(among, self.values(operand, type, among), strict=True)
        return [shadow[n][:size] if n in shadow else plain(value, size) for n, value in pairs]

    def keep(self, words: Shadow, signed: bool = False) -> None:
        """Shares each word out among the results. In any other thread they are plain."""
        registers, results = self.memory.registers, self.instruction.results
        for number, result in enumerate(results):
            shadow, width = registers.setdefault(result.name, {}), max(result.bits // 8, 1)
            if shadow:
                for thread in self.numbers:
                    shadow.pop(thread, None)
            for thread, word in words.items():
                share = len(word) // len(results)
                part = word[number * share : (number + 1) * share]
                if share != width:
                    part = resized(self.memory.device.positions, part, width, signed)
                if not is_plain(part):
                    shadow[thread] = part

    def lose(self, threads: Iterable[int], lost: Lost) -> Shadow:
        return dict.fromkeys(threads, (lost,) * 8 * len(self.instruction.results))


@lru_cache(maxsize=64)
def shadowed(entry: Entry) -> list[BasicBlock]:
    blocks = basic_blocks(entry.instructions)
    # The names of special registers have no space. Of those, only a warp's may change.
    unwritten = [n for n in blocks[0].live_in if " " in n or n in ("%warpid", "%carry")]

    def wrapped(instruction: Instruction, work: Callable[[_Active], None]) -> Step:
        return partial(_step, instruction, work, unwritten)

    for block in blocks:
        block.steps = [wrapped(each, _work_for(each, block)) for each in block.instructions]
        if block.last and block.last.reads:
            block.steps.append(wrapped(block.last, _branch))
            block.spent.append([])
    return blocks


def _step(
    instruction: Instruction,
    work: Callable[[_Active], None],
    unwritten: Sequence[str],
    threads: Threads,
) -> None:
    memory = cast("ShadowMemory", threads.memory)
    if memory.batch is not threads.batch:
        memory.begin(threads.batch)
        every = numbers_of(threads.batch, True)
        memory.registers |= {name: dict.fromkeys(every, (UNWRITTEN,) * 8) for name in unwritten}
    active = _Active(threads, threads.active, memory, instruction)
    if guard := instruction.guard:
        active.require_plain([guard.name], "a branch")
        if (mask := narrowed(threads.active, reader(guard, PREDICATE)(threads))) is None:
            return
        active = _Active(threads, mask, memory, instruction)
    work(active)
    if memory.pending:
        raise NotUnderstood(
            f"the PTX instruction {instruction} is not followed ({instruction.place})"
        )


def _work_for(instruction: Instruction, block: BasicBlock) -> Callable[[_Active], None]:
    step, opcode = step_for(instruction), instruction.opcode
    if opcode in ("ld", "ldu", "st"):
        return partial(_store if opcode == "st" else _load, step)
    if instruction is block.meeting:
        return partial(_meet, step)
    return partial(_compute, step, meaning_of(instruction), step_over_slots(instruction))


def _branch(active: _Active) -> None:
    active.require_plain(active.instruction.reads, "a branch")


def _compute(step: Step, meaning: Meaning | None, by_slot: Step | None, active: _Active) -> None:
    instruction, memory, words = active.instruction, active.memory, Shadow()
    operands = list(leaves(instruction.operands))
    among = active.dependent(instruction.reads) if instruction.results else []
    tabulated: dict[str, Shadow] = {}
    if among and by_slot and (mappings := memory.device.mappings).vary:
        done, tabulated = over_slots(
            by_slot, instruction, active.threads, memory.registers, among, mappings
        )
        among = [thread for thread in among if thread not in done]
    if among and meaning and len(meaning.types) == len(operands):
        given = map(partial(active.words, among=among), operands, meaning.types)
        apply = cache(partial(_applied, meaning, active))
        words = {n: word for n, word in zip(among, map(apply, *given), strict=True) if word}
    elif among:
        shadows = [active.memory.registers.get(name, {}) for name in sorted(instruction.reads)]
        for thread in among:
            lost = lost_by(instruction, [each[thread] for each in shadows if thread in each])
            words |= active.lose([thread], lost)
    if instruction.opcode in _SCHEDULED:
        words = active.lose(active.numbers, Lost(f"{instruction} ({instruction.place})"))
    if instruction.opcode in ("div", "rem") and not instruction.type.is_float:
        divisors = active.values(operands[1], instruction.type, active.numbers)
        by_zero = (n for n, divisor in zip(active.numbers, divisors, strict=True) if not divisor)
        words = active.lose(by_zero, Lost(f"a division by zero ({instruction.place})")) | words
    step(active.threads)
    active.keep(words, bool(meaning and meaning.signed))
    for name, shadow in tabulated.items():
        memory.registers[name] |= {n: word for n, word in shadow.items() if not is_plain(word)}


def _applied(meaning: Meaning, active: _Active, *operands: Word) -> Word | None:
    if all(map(is_plain, operands)):  # as the low bytes of a register that is not may be
        return None
    try:
        return meaning.function(active.memory.device.positions, *operands)
    except NoPolynomial:
        return active.lose([0], lost_by(active.instruction, operands))[0]


def _meet(step: Step, active: _Active) -> None:
    instruction, threads = active.instruction, active.threads
    shuffles = instruction.opcode == "shfl"
    steering = instruction.operands[1:] if shuffles else instruction.operands
    names = [each.name for each in leaves(steering) if isinstance(each, Register)]
    active.require_plain(names, str(instruction))
    if not is_barrier(instruction):
        masks = threads.lanes(instruction.place).compact(members_of(instruction)(threads))
        if not np.isin(masks, _TILE_MASKS).all():
            raise NotUnderstood(
                f"the lanes of {instruction} are no aligned tile ({instruction.place})"
            )
    if shuffles:
        _shuffle(step, active)
    else:
        _compute(step, None, None, active)


def _shuffle(step: Step, active: _Active) -> None:
    """The executor shows where each value comes from, when it is handed the threads' numbers."""
    instruction, threads = active.instruction, active.threads
    value, *steering = instruction.operands
    numbers, shape = Register("the threads' numbers", 32), threads.batch.shape
    threads.registers[numbers.name] = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)
    step_for(replace(instruction, results=(numbers,), operands=(numbers, *steering)))(threads)
    sources = active.values(numbers, instruction.type, active.numbers)
    given = active.words(value, instruction.type, active.numbers)
    held, absent = dict(zip(active.numbers, given, strict=True)), (UNWRITTEN,) * 4
    step(threads)
    flags = (0,) * 4 * (len(instruction.results) - 1)  # whether the lane was in range is plain
    pairs = zip(active.numbers, sources, strict=True)
    active.keep({thread: held.get(source, absent) + flags for thread, source in pairs})


def _base(instruction: Instruction) -> Operand | None:
    address = instruction.operands[0]
    return address.base if isinstance(address, Address) else None


def _store(step: Step, active: _Active) -> None:
    instruction, base = active.instruction, _base(active.instruction)
    memory, tokens = active.memory, dict[int, int]()  # of the threads that a slot steers
    if isinstance(base, Register):
        shadow = memory.registers.get(base.name, {})
        tokens = {n: t for n in active.dependent([base.name]) for t in _only_token(shadow[n])}
        active.require_plain([base.name], "a store's address", but=tokens)
    parts = [
        active.words(e, instruction.type, active.numbers) for e in leaves(instruction.operands[1])
    ]
    words = {n: sum(each, ()) for n, *each in zip(active.numbers, *parts, strict=True)}
    step(active.threads)
    places = memory.followed(words)
    assert places.keys() == words.keys()
    if tokens and isinstance(base, Register):
        count, size = memory.device.mappings.count, len(words[active.numbers[0]])
        addresses = table_of(base, active.threads, shadow, list(tokens), count).astype(np.int64)
        owners = np.array(list(tokens.values()))
        memory.steer([places[n] for n in tokens], size, owners, addresses - addresses[0])


def _only_token(word: Word) -> set[int]:
    return tokens if len(tokens := tokens_in([word])) == 1 else set()


def _load(step: Step, active: _Active) -> None:
    instruction, memory, base = active.instruction, active.memory, _base(active.instruction)
    if isinstance(base, Variable) and base.space == "param":
        step(active.threads)
        memory.followed()
        active.keep({})
        return
    rows = _rows(active, base) if isinstance(base, Register) else {}
    step(active.threads)
    places, words = memory.followed(), Shadow()
    size = instruction.type.bits // 8 * len(instruction.results)
    is_cached = instruction.has("nc") or instruction.opcode == "ldu"
    if is_cached and any(memory.was_written(place, size) for place in places.values()):
        raise NotUnderstood(f"the read-only cache may miss a store ({instruction.place})")
    looked_up = cache(memory.looked_up)
    for thread in active.numbers:
        if thread in rows:
            stride, position = rows[thread]
            words[thread] = looked_up(places[thread], size, stride)(position)
        elif word := memory.word_at(places[thread], size):
            words[thread] = word
    active.keep(words, instruction.type.dtype.kind == "i")


def _rows(active: _Active, base: Register) -> dict[int, tuple[int, str]]:
    """For each thread whose address moves with a position: by how much, and with which.

    The access is made for every value of the position, so the executor checks them all.
    """
    instruction, threads, memory = active.instruction, active.threads, active.memory
    positions, rows = memory.device.positions, {}
    for thread in active.dependent([base.name]):
        try:
            address = positions.integer_in(memory.registers[base.name][thread], signed=True)
            ((name,), step), *others = (term for term in address.terms.items() if term[0])
        except (NoPolynomial, ValueError):
            active.require_plain([base.name], "an address")
            raise
        if others or positions.largest >= _MOST_ROWS:
            what = "two positions" if others else "a position, which may be too many to try"
            raise NotUnderstood(f"an address ({instruction.place}) depends on {what}")
        rows[thread] = int(step), name
    if rows:
        steps = np.zeros(threads.batch.shape, np.int64)
        steps.ravel()[list(rows)] = [step for step, _ in rows.values()]
        request = requester(instruction, len(instruction.results))(threads)
        request = replace(request, lanes=threads.lanes(instruction.place, active.mask))
        reached = []
        for row in range(positions.largest + 1):
            memory.load(replace(request, addresses=request.each_address + steps * row))
            reached.append(memory.reached())
        if any(each != reached[0] for each in reached):
            raise NotUnderstood(f"a position chooses between tensors ({instruction.place})")
    return rows
