"""Indices and addresses that are made of a block's number, a thread's number and constants."""

import random

import numpy as np
import pytest

from ropespec.conformance.backends import ptx

KERNEL = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry test(.param .u64 table) {{
  .reg .b32 r<4>, block, thread, index;
  .reg .b64 d<4>, at;
  .reg .pred p;
  ld.param.u64 at, [table];
  mov.u32 block, %ctaid.x;
  mov.u32 thread, %tid.x;
  {body};
  ret;
}}
"""
BLOCKS, THREADS = 3, 8
CONSTANTS = (0, 1, 2, 3, 7, -1, -5, 2**15, 2**30, 2**31 - 3, -(2**31), 2**31 - 1)


def launch(lines, table, blocks=BLOCKS):
    module = ptx.PtxModule(KERNEL.format(body=";\n".join(lines)))
    geometry, address = ptx.Geometry.of((blocks,), (THREADS,), 0, 0), table.ctypes.data
    buffer = ptx.TensorView.dense("the table", address, table.nbytes)
    return ptx.execute(module, "test", geometry, [address.to_bytes(8, "little")], [buffer])


def instruction(draw):
    """Its text, its result and operands, and its meaning in Python's integers."""
    bits, kind, shift = draw.choice([32, 64]), draw.choice("su"), draw.choice([1, 4, 29, 31])

    def register(bits):
        return f"{'r' if bits == 32 else 'd'}{draw.randrange(4)}"

    def operand(bits):
        special = [draw.choice(CONSTANTS), *["block", "thread"] * (bits == 32)]
        return draw.choice([register(bits), draw.choice(special)])

    def read(value, bits=bits):
        half = 2 ** (bits - 1) * (kind == "s")
        return (value + half) % 2**bits - half

    order = draw.choice(["lt", "le", "gt", "ge", "eq", "ne"])
    type = f"{kind}{bits}"
    name, result, widths, meaning = draw.choice(
        [
            (f"mov.{type}", bits, [bits], lambda a: a),
            (f"add.{type}", bits, [bits] * 2, lambda a, b: a + b),
            (f"sub.{type}", bits, [bits] * 2, lambda a, b: a - b),
            (f"mul.lo.{type}", bits, [bits] * 2, lambda a, b: a * b),
            (f"mad.lo.{type}", bits, [bits] * 3, lambda a, b, c: a * b + c),
            (f"shl.b{bits}", bits, [bits], lambda a: a << shift),
            (f"mul.wide.{kind}32", 64, [32] * 2, lambda a, b: read(a, 32) * read(b, 32)),
            (f"mad.wide.{kind}32", 64, [32, 32, 64], lambda a, b, c: read(a, 32) * read(b, 32) + c),
            (f"cvt.s64.{kind}32", 64, [32], lambda a: read(a, 32)),
            (f"cvt.u32.{kind}64", 32, [64], lambda a: a),
            (
                f"setp.{order}.{type}",
                1,
                [bits] * 2,
                lambda a, b: getattr(read(a), f"__{order}__")(read(b)),
            ),
        ]
    )
    target, operands = "p" if result == 1 else register(result), list(map(operand, widths))
    text = f"{name} " + ", ".join(map(str, [target, *operands, *[shift] * name.startswith("shl")]))
    return text, target, operands, lambda *values: meaning(*values) % 2**result


@pytest.mark.parametrize("seed", range(10))
def test_random_arithmetic_agrees_with_pythons(seed):
    draw = random.Random(seed)
    for blocks in (1, *[BLOCKS] * 9):
        names = [f"{letter}{number}" for letter in "rd" for number in range(4)]
        states = [
            {"block": block, "thread": thread, "p": 1} | dict.fromkeys(names, 1)
            for block in range(blocks)
            for thread in range(THREADS)
        ]
        steps, wanted = 20, []
        lines = [f"mov.b{32 if name[0] == 'r' else 64} {name}, 1" for name in names]
        lines += ["setp.eq.u32 p, 0, 0", f"mad.lo.u32 index, block, {THREADS}, thread"]
        lines.append(f"mad.wide.u32 at, index, {8 * steps}, at")
        for step in range(steps):
            (text, target, operands, meaning), guarded = instruction(draw), draw.random() < 0.15
            lines.append("@p " * guarded + text)
            for state in states:
                if state["p"] or not guarded:
                    state[target] = meaning(*(state.get(each, each) for each in operands))
            wanted.append([state[target] for state in states])
            stored = "index" if target == "p" else target
            lines += ["selp.u32 index, 1, 0, p"] * (target == "p")
            lines.append(f"st.b{64 if target[0] == 'd' else 32} [at+{8 * step}], {stored}")
        table = np.zeros((len(states), steps), np.uint64)
        assert launch(lines, table, blocks) == []
        assert table.T.tolist() == wanted, lines


@pytest.mark.parametrize(
    ("by_block", "by_thread", "offset", "active", "fault"),
    [
        (32, 4, 0, 8, None),
        (32, -4, 28, 8, None),
        (4, 12, 0, 8, None),  # the blocks' words are interleaved
        (32, 4, 4, 7, None),  # the thread that would be outside is idle
        (28, 4, 0, 7, None),  # and here the one that would race
        (32, 4, 4, 8, "thread 7 of block 2 writes out of bounds"),
        (32, -4, 24, 8, "thread 7 of block 0 writes out of bounds"),
        (30, 4, 0, 7, "thread 0 of block 1 makes a misaligned access"),
        (32, 2, 0, 8, "thread 1 of block 0 makes a misaligned access"),
        (32, 4, 2, 7, "thread 0 of block 0 makes a misaligned access"),
        (28, 4, 0, 8, "blocks run in any order"),  # which share a single word
        (0, 4, 0, 8, "blocks run in any order"),
        (32, 0, 0, 2, "no barrier between them"),
    ],
)
def test_a_strided_store_is_checked_to_the_word(by_block, by_thread, offset, active, fault):
    table = np.zeros(BLOCKS * THREADS, np.uint32)
    lines = [
        f"mad.wide.s32 at, block, {by_block}, at",
        f"mad.wide.s32 at, thread, {by_thread}, at",
        "mad.lo.s32 index, block, 100, thread",
        f"setp.lt.s32 p, thread, {active}",
        f"@p st.u32 [at+{offset}], index",
    ]
    violations = launch(lines, table)
    if fault:
        assert fault in violations[0].message
        return
    wanted = [0] * len(table)
    for block, thread in np.ndindex(BLOCKS, active):
        wanted[(block * by_block + thread * by_thread + offset) // 4] = 100 * block + thread
    assert not violations and table.tolist() == wanted


def test_a_race_between_two_accesses_of_one_pattern():
    lines = ["mad.wide.s32 at, block, 64, at", "mad.wide.s32 at, thread, 4, at"]
    lines += ["st.u32 [at], thread", "ld.u32 index, [at+28]"]
    (violation,) = launch(lines, np.zeros(16 * BLOCKS, np.uint32))
    assert "thread 0 of block 0 reads offset 28" in violation.message
