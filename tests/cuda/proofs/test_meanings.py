"""What the shadow makes of an instruction is what the executor computes, for every input."""

import random

import numpy as np
import pytest

from ropespec.conformance.backends.ptx import Geometry, PtxModule
from ropespec.conformance.backends.ptx.instructions import step_for
from ropespec.conformance.backends.ptx.lanes import Batch
from ropespec.conformance.backends.ptx.syntax import DataType, Immediate, leaves, unsigned
from ropespec.conformance.backends.ptx.threads import Threads, reader
from ropespec.proofs.kernels.cuda import words
from ropespec.proofs.kernels.cuda.words import Lost, NoPolynomial, Positions
from ropespec.proofs.kernels.polynomial import unknown
from ropespec.verification.cuda.meanings import meaning_of

ROWS = 11
DATA = np.random.default_rng(0).integers(0, 2**64, ROWS, np.uint64).tolist()
NUMBERS = [0, 1, 3, 5, 8, 10, 11, 16, 24, 32, 255, 0x7632, 0xB410, 0xFFFF, 2**28, 2**31 - 5, -1, -8]
NUMBERS += [-65536, 2**31]
# The result comes first. Registers h, r and d have 16, 32 and 64 bits.
FORMS = [
    *(f"{op}.s32 r0, r1, r2" for op in ("add", "sub", "mul.lo", "min", "max", "shr", "div")),
    *(f"{op}.u32 r0, r1, r2" for op in ("min", "max", "shr", "rem")),
    *(f"{op}.b32 r0, r1, r2" for op in ("and", "or", "xor", "shl")),
    *(f"{op}.b32 r0, r1, r2, r3" for op in ("prmt", "shf.l.wrap", "shf.r.clamp")),
    *(f"setp.{op} p0, r1, r2" for op in ("lt.s32", "ge.u32", "hi.u32", "eq.b32", "ne.s32")),
    *("mul.wide.s32 d0, r1, r2", "mad.wide.u32 d0, r1, r2, d3", "mad.lo.s32 r0, r1, r2, r3"),
    *("cvt.s64.s32 d0, r1", "cvt.u64.u32 d0, r1", "cvt.u32.u64 r0, d1", "cvt.s32.s16 r0, h1"),
    *("neg.s32 r0, r1", "not.b32 r0, r1", "shr.s64 d0, d1, r2", "and.b64 d0, d1, d2"),
    *(
        "bfe.s32 r0, r1, r2, r3",
        "bfe.u64 d0, d1, r2, r3",
        "bfi.b32 r0, r1, r2, r3, r4",
        "mov.b32 r0, {h1, h2}",
    ),
]


def parsed(form):
    registers = ".reg .pred p<1>; .reg .b16 h<5>; .reg .b32 r<5>; .reg .b64 d<5>;"
    return PtxModule(f".entry one() {{ {registers} {form}; }}").kernel("one").instructions[0]


def drawn(generator, size):
    """A plain number, an integer that moves with the position, or data."""
    start, step = generator.choice(NUMBERS), generator.choice([1, -1, 4, 256, 2**28, 2**32])
    integer = words.from_integer(unknown("p") * step + start, size)
    data = words.from_real(unknown("x"), "float64")[:size]
    return generator.choice([words.plain(start, size)] * 3 + [integer, integer, data])


def byte_at(byte, row):
    if not isinstance(byte, tuple):
        return byte
    content, number = byte
    value = DATA[row] if content.kind == "float64" else content.term.at({"p": row})
    return value >> 8 * number & 0xFF


@pytest.mark.parametrize("form", FORMS)
def test_a_meaning_agrees_with_the_executor(form):
    instruction, generator, followed = parsed(form), random.Random(form), 0
    meaning, operands = meaning_of(instruction), list(leaves(instruction.operands))
    assert not any(isinstance(each, Immediate) for each in operands)
    step, batch = (
        step_for(instruction),
        Batch(Geometry.of([1], [ROWS], 0, 0), np.zeros((1, 1), int)),
    )
    for _ in range(600):
        given = [drawn(generator, type.bits // 8) for type in meaning.types]
        if all(map(words.is_plain, given)):
            continue
        try:
            result = meaning.function(Positions(ROWS - 1), *given)
        except NoPolynomial:
            continue
        threads, followed = Threads(batch, None), followed + 1
        for operand, word in zip(operands, given, strict=True):
            held = bytes(byte_at(byte, row) for row in range(ROWS) for byte in word)
            threads.registers[operand.name] = np.frombuffer(held, f"u{len(word)}")[None]
        step(threads)
        register = instruction.results[0]
        value = reader(register, DataType(unsigned(register.bits)))(threads)
        real = np.broadcast_to(value, (1, ROWS)).copy().view(np.uint8).reshape(ROWS, -1)
        for number, column in enumerate(real.T.tolist()):
            if result is None:
                assert len(set(column)) == 1, given
            elif not isinstance(result[number], Lost):
                assert column == [byte_at(result[number], row) for row in range(ROWS)], given
    assert followed


def test_a_word_is_a_number_only_in_its_own_format_and_order():
    x = unknown("x")
    half, bfloat = words.from_real(x, "float16"), words.from_real(x, "bfloat16")
    assert words.real_in((0, 0, *bfloat), "float32") == x
    other = words.from_real(unknown("y"), "float16")
    for word, kind in [
        (half, "bfloat16"),
        (half[::-1], "float16"),
        ((other[0], half[1]), "float16"),
        ((0, 0, *half), "float32"),
        ((0, 1, *bfloat), "float32"),
        ((*bfloat, 0, 0), "float32"),
    ]:
        with pytest.raises(NoPolynomial):
            words.real_in(word, kind)
