"""Integer, bit and warp instructions, against Python's own integers."""

import itertools
import random

import pytest
from ptx.one_instruction import run

import ropespec


def samples(bits):
    """The corners, small counts, and random words."""
    if bits == 1:
        return [0, 1]
    draw, top = random.Random(bits), 2**bits
    corners = [0, 1, 2, 7, 8, 31, 32, 33, 64, top // 2 - 1, top // 2, top - 3, top - 1]
    return corners + [draw.randrange(top) for _ in range(5)]


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def agrees(device, body, widths, expected, reading=lambda value, bits: value):
    rows = list(itertools.product(*map(samples, widths[1:])))
    for row, got in zip(rows, run(body, widths, rows, device), strict=True):
        wanted = expected(*map(reading, row, widths[1:]))
        assert wanted is None or got == wanted % 2 ** widths[0], (body, list(map(hex, row)))


def quotient(a, b):
    return None if not b else abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


@pytest.mark.parametrize("type", ["s16", "u16", "s32", "u32", "s64", "u64"])
def test_arithmetic(device, type):
    n = int(type[1:])
    reading = signed if type[0] == "s" else lambda value, bits: value
    for name, expected in {
        "add": lambda a, b: a + b,
        "sub": lambda a, b: a - b,
        "mul.lo": lambda a, b: a * b,
        "mul.hi": lambda a, b: a * b >> n,
        "div": quotient,
        "rem": lambda a, b: a - quotient(a, b) * b if b else None,
        "min": min,
        "max": max,
    }.items():
        agrees(device, f"{name}.{type} d, a, b", (n, n, n), expected, reading)
    for name, expected in {
        "mad.lo": lambda a, b, c: a * b + c,
        "mad.hi": lambda a, b, c: (a * b >> n) + c,
        "sad": lambda a, b, c: abs(a - b) + c,
    }.items():
        agrees(device, f"{name}.{type} d, a, b, c", (n,) * 4, expected, reading)
    if n < 64:
        agrees(device, f"mul.wide.{type} d, a, b", (2 * n, n, n), lambda a, b: a * b, reading)
        wide = (2 * n, n, n, 2 * n)
        agrees(device, f"mad.wide.{type} d, a, b, c", wide, lambda a, b, c: a * b + c, reading)
    agrees(device, f"shr.{type} d, a, b", (n, n, 32), lambda a, b: a >> min(b % 2**32, n), reading)
    for name, holds in {"lt": int.__lt__, "ge": int.__ge__, "ne": int.__ne__}.items():
        agrees(device, f"setp.{name}.{type} d, a, b", (1, n, n), holds, reading)


@pytest.mark.parametrize("target", ["s8", "u8", "s16", "u16", "s32", "u32", "s64", "u64"])
@pytest.mark.parametrize("source", ["s16", "u32", "s64", "u64"])
def test_conversions_wrap_or_saturate(device, target, source):
    bits, reading = int(target[1:]), signed if source[0] == "s" else lambda value, bits: value
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if target[0] == "s" else (0, 2**bits - 1)
    widths = max(bits, 16), int(source[1:])
    wrapped = lambda a: (a - low) % 2**bits + low  # noqa: E731
    agrees(device, f"cvt.{target}.{source} d, a", widths, wrapped, reading)
    if bits < widths[1]:
        saturated = lambda a: min(max(a, low), high)  # noqa: E731
        agrees(device, f"cvt.sat.{target}.{source} d, a", widths, saturated, reading)


def field(a, position, length, is_signed):
    position, length = position & 255, length & 255
    fill = a >> min(position + length - 1, 31) & 1 if is_signed and length else 0
    inside = (
        a >> position + i & 1 if i < length and position + i < 32 else fill for i in range(32)
    )
    return sum(bit << i for i, bit in enumerate(inside))


def permuted(a, b, c):
    source = (b << 32 | a).to_bytes(8, "little")
    nibbles = [c >> 4 * i & 15 for i in range(4)]
    chosen = [255 * (source[n & 7] >> 7) if n & 8 else source[n] for n in nibbles]
    return int.from_bytes(bytes(chosen), "little")


def signed_bytes(word):
    return [signed(byte, 8) for byte in word.to_bytes(4, "little")]


ONE, TWO, THREE = (32, 32), (32, 32, 32), (32, 32, 32, 32)
HALVES = "{ .reg .b32 x, y, z, w; mov.b64 {x, y}, a; mov.b64 {z, w}, b; %s mov.b64 d, {x, y}; } ;"
OTHERS = {
    "and.b32 d, a, b": (TWO, int.__and__),
    "or.b64 d, a, b": ((64, 64, 64), int.__or__),
    "xor.pred d, a, b": ((1, 1, 1), int.__xor__),
    "not.b16 d, a": ((16, 16), int.__invert__),
    "not.pred d, a": ((1, 1), lambda a: 1 - a),
    "cnot.b32 d, a": (ONE, lambda a: a == 0),
    "neg.s32 d, a": (ONE, int.__neg__),
    "abs.s32 d, a": (ONE, lambda a: abs(signed(a, 32))),
    "add.sat.s32 d, a, b": (
        TWO,
        lambda a, b: min(max(signed(a, 32) + signed(b, 32), -(2**31)), 2**31 - 1),
    ),
    "mul24.lo.s32 d, a, b": (TWO, lambda a, b: signed(a, 24) * signed(b, 24)),
    "mul24.hi.u32 d, a, b": (TWO, lambda a, b: a % 2**24 * (b % 2**24) >> 16),
    "shl.b64 d, a, b": ((64, 64, 32), lambda a, b: a << min(b, 64)),
    "popc.b64 d, a": ((32, 64), int.bit_count),
    "clz.b32 d, a": (ONE, lambda a: 32 - a.bit_length()),
    "brev.b32 d, a": (ONE, lambda a: int(f"{a:032b}"[::-1], 2)),
    "bfind.s32 d, a": (ONE, lambda a: min(a, 2**32 - 1 - a).bit_length() - 1),
    "bfind.shiftamt.u32 d, a": (ONE, lambda a: 32 - a.bit_length() if a else -1),
    "bfe.u32 d, a, b, c": (THREE, lambda a, b, c: field(a, b, c, False)),
    "bfe.s32 d, a, b, c": (THREE, lambda a, b, c: field(a, b, c, True)),
    "bfi.b32 d, a, b, c, 9": (
        THREE,
        lambda a, b, c: b & ~(511 << (c & 255)) | a % 512 << (c & 255),
    ),
    "shf.l.wrap.b32 d, a, b, c": (THREE, lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
    "shf.r.clamp.b32 d, a, b, c": (THREE, lambda a, b, c: (b << 32 | a) >> min(c, 32)),
    "prmt.b32 d, a, b, c": (THREE, permuted),
    "lop3.b32 d, a, b, c, 0x6A": (THREE, lambda a, b, c: a & b ^ c),
    "dp4a.s32.u32 d, a, b, c": (
        THREE,
        lambda a, b, c: c + sum(map(int.__mul__, signed_bytes(a), b.to_bytes(4, "little"))),
    ),
    "selp.b32 d, a, b, c": ((32, 32, 32, 1), lambda a, b, c: a if c else b),
    "slct.b32.s32 d, a, b, c": (THREE, lambda a, b, c: a if c < 2**31 else b),
    "set.lo.u32.u32 d, a, b": (TWO, lambda a, b: -(a < b)),
    "setp.eq.or.u32 d, a, b, !c": ((1, 32, 32, 1), lambda a, b, c: a == b or not c),
    "mov.b32 d, a; @!c mov.b32 d, b": ((32, 32, 32, 1), lambda a, b, c: a if c else b),
    "mov.b32 d, {a, b}": ((32, 16, 16), lambda a, b: b << 16 | a),
    "ld.s8 d, [row+8]": (ONE, lambda a: signed(a, 8)),
    "ld.u16 d, [row+10]": ((64, 32), lambda a: a >> 16),
    HALVES % "add.cc.u32 x, x, z; addc.u32 y, y, w;": ((64, 64, 64), int.__add__),
    HALVES % "sub.cc.u32 x, x, z; subc.u32 y, y, w;": ((64, 64, 64), int.__sub__),
    HALVES % "mad.lo.cc.u32 x, z, w, x; madc.hi.u32 y, z, w, y;": (
        (64, 64, 64),
        lambda a, b: a + (b >> 32) * (b % 2**32),
    ),
}


@pytest.mark.parametrize("body", OTHERS)
def test_other_instructions(device, body):
    agrees(device, body.replace("} ;", "} mov.b64 d, d"), *OTHERS[body])


def in_its_half(values, lane):
    return values[lane & 16 :][:16]


HALF = "shr.u32 size, thread, 4; and.b32 size, size, 1; shl.b32 size, size, 4;"
HALF += "shl.b32 size, 65535, size;"  # the mask of the thread's half of its warp
WARPS = {
    "shfl.sync.bfly.b32 d, a, 5, 31, -1": lambda v, lane: v[lane ^ 5],
    "shfl.sync.down.b32 d, a, 3, 0x181f, -1": lambda v, lane: v[lane + 3 * (lane % 8 < 5)],
    "shfl.sync.up.b32 d, a, 2, 0, -1": lambda v, lane: v[lane - 2 * (lane > 1)],
    "shfl.sync.idx.b32 d, a, a, 31, -1": lambda v, lane: v[v[lane] % 32],
    f"{HALF} redux.sync.add.u32 d, a, size": lambda v, lane: sum(in_its_half(v, lane)),
    "redux.sync.max.u32 d, a, -1": lambda v, lane: max(v),
    "match.any.sync.b32 d, a, -1": lambda v, lane: sum(
        1 << i for i in range(32) if v[i] == v[lane]
    ),
    f"{HALF} .reg .pred p; setp.gt.u32 p, a, 20; vote.sync.ballot.b32 d, p, size": (
        lambda v, lane: sum(1 << i for i in range(lane & 16, (lane & 16) + 16) if v[i] > 20)
    ),
}


@pytest.mark.parametrize("body", WARPS)
def test_a_warps_operations(device, body):
    values = random.Random(0).choices(range(40), k=128)
    wanted = [WARPS[body](values[at - at % 32 :][:32], at % 32) for at in range(128)]
    assert run(body, ONE, values, device) == wanted


@pytest.mark.parametrize("trans", ["", ".trans"])
def test_a_matrix_is_stored_and_loaded_by_its_rows(device, trans):
    rows = """{ .shared .align 16 .b8 tiles[256]; .reg .b32 at, base;
        mov.u32 base, tiles; and.b32 at, thread, 32; mad.lo.u32 base, at, 4, base;
        and.b32 at, thread, 7; mad.lo.u32 at, at, 16, base;
        and.b32 size, thread, 31; mad.lo.u32 size, size, 4, base; %s } mov.b32 d, d"""
    values = [2 * lane + 1 << 16 | 2 * lane for lane in range(32)]  # entry n holds n
    entry = (lambda n: n % 8 * 8 + n // 8) if trans else (lambda n: n)
    wanted = [entry(2 * lane + 1) << 16 | entry(2 * lane) for lane in range(32)]
    form = f"sync.aligned.m8n8.x1{trans}.shared.b16"
    load = f"st.shared.b32 [size], a; bar.sync 0; ldmatrix.{form} {{d}}, [at];"
    store = f"stmatrix.{form} [at], {{a}}; bar.sync 0; ld.shared.b32 d, [size];"
    assert run(rows % load, ONE, values, device) == wanted
    assert run(rows % store, ONE, values, device) == wanted


def test_atomics_give_each_thread_a_turn(device):
    body = """{ .shared .align 4 .u32 count; st.shared.u32 [count], 0; bar.sync 0;
        atom.shared.add.u32 d, [count], 1; } mov.b32 d, d"""
    assert sorted(run(body, ONE, [0] * 64, device)) == list(range(64))


COPY = """{ .shared .align 8 .b8 staged[512]; .reg .b32 at; mov.u32 at, staged;
    mad.lo.u32 at, thread, 8, at; cp.async.ca.shared.global [at], [row+8], 8, 3;
    cp.async.commit_group; cp.async.wait_group %d; ld.shared.b64 d, [at]; } mov.b64 d, d"""


def test_an_asynchronous_copy_fills_with_zeros(device):
    assert run(COPY % 0, (64, 64), [0x0807060504030201], device) == [0x030201]


def test_a_copy_that_was_not_waited_for_has_not_arrived():
    assert run(COPY % 1, (64, 64), [5]) == [2**64 - 1]


@pytest.mark.parametrize("body", ["sust.b.1d.b32.trap [row, {a}], {a}", "prmt.b32.f4e d, a, a, a"])
def test_what_is_not_known_is_named_only_if_it_is_reached(body):
    with pytest.raises(ropespec.Unsupported, match=body.split()[0]):
        run(body, ONE, [1])
    assert run(f"mov.b32 d, a; @b {body}", (32, 32, 1), [(7, 0)]) == [7]
