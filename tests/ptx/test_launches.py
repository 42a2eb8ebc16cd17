"""Whole launches of short PTX kernels: how their threads meet, and how they end."""

import random

import numpy as np
import pytest
import torch

import ropespec
from ropespec.conformance.backends import ptx
from ropespec.conformance.backends.launch_sample import LaunchSample
from ropespec.conformance.backends.ptx import launch, races
from ropespec.conformance.finding import Unavailable
from ropespec.conformance.frameworks.torch import untouched

KERNEL = """
{functions}
.visible .entry test(.param .u64 first, .param .u64 last) {{
  .reg .b64 begin, end, own, at;
  .reg .b32 t, i, v, mask, cell;
  .reg .pred p;
  .shared .align 4 .b8 row[256];
  ld.param.u64 begin, [first];
  ld.param.u64 end, [last];
  mov.u32 t, %tid.x;
  mad.wide.u32 own, t, 4, begin;
  {body}
  ret;
}}
"""
# Each thread puts its number in the row; and it takes another's from there.
PUT = "mov.u32 cell, row; mad.lo.u32 cell, t, 4, cell; st.shared.u32 [cell], t;"
TAKE = """xor.b32 i, t, {}; mov.u32 cell, row; mad.lo.u32 cell, i, 4, cell;
    ld.shared.u32 v, [cell]; st.u32 [own], v;"""


def run(body, threads, size=None, functions="", blocks=1):
    """The words of its one buffer, and the messages of its violations."""
    words = np.zeros(size or threads, np.uint32)
    buffer = ptx.TensorView.dense("the words", words.ctypes.data, words.nbytes)
    module = ptx.PtxModule(KERNEL.format(body=body, functions=functions))
    ends = [each.to_bytes(8, "little") for each in (buffer.address, buffer.end)]
    geometry = ptx.Geometry.of((blocks,), (threads,), 0, 0)
    found = ptx.execute(module, "test", geometry, ends, [buffer])
    return words.tolist(), [violation.message for violation in found]


FILL = "L: st.u32 [own], 7; add.u64 own, own, 4; setp.lt.u64 p, own, end; @p bra L;"


def test_a_pointer_to_the_end_of_a_buffer_bounds_a_loop():
    assert run(FILL, 1, 5) == ([7] * 5, [])
    (message,) = run("st.u32 [end], 7;", 1)[1]
    assert "writes out of bounds" in message


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(launch, "_STEPS", 2**11)


def test_a_slow_launch_on_a_small_buffer_is_no_hang(few_steps):
    dawdle = "mov.u32 i, 0; M: add.u32 i, i, 1; setp.lt.u32 p, i, 100; @p bra M;"
    with pytest.raises(ropespec.Unsupported, match="too slow"):
        run(FILL.replace("L:", f"L: {dawdle}"), 1, 64)


def test_a_hang_on_a_large_buffer_is_not_declined_and_does_not_fill_the_memory(
    few_steps, monkeypatch
):
    kept = []
    monkeypatch.setattr(
        launch._Launch, "_search_shared", lambda self: kept.extend(self.memory.areas)
    )
    wraps = """mov.u32 i, 0; L: mad.wide.u32 at, i, 4, begin; st.u32 [at], 7;
        add.u32 i, i, 1; and.b32 i, i, 255; setp.lt.u32 p, i, 65536; @p bra L;"""
    with pytest.raises(ptx.LaunchError, match="seems to hang"):
        run(wraps, 1, 2**16)
    assert 256 < sum(len(area.accesses) for area in kept) < 2**10


def test_a_whole_warp_waits_for_lanes_that_first_meet_among_themselves():
    body = f"""setp.ge.u32 p, t, 16; @p bra J; bar.warp.sync 0xffff;
        J: {PUT} bar.warp.sync -1; {TAKE.format(16)}"""
    assert run(body, 32) == ([t ^ 16 for t in range(32)], [])


def branches(one, other, threads):
    return f"{PUT} setp.ge.u32 p, t, {threads}; @p bra E; {one}; bra J; E: {other}; J: "


@pytest.mark.parametrize(
    ("meeting", "half"), [("bar.warp.sync -1", 16), ("bar.sync 1, 64", 32), ("barrier.sync 0", 32)]
)
def test_threads_may_meet_from_two_branches(meeting, half):
    body = branches(meeting, meeting, half) + TAKE.format(half)
    assert run(body, 2 * half) == ([t ^ half for t in range(2 * half)], [])


def test_syncthreads_in_two_branches_is_divergent():
    (message,) = run(branches("bar.sync 0", "bar.sync 0", 32), 64)[1]
    assert "divergent barrier" in message


@pytest.mark.parametrize("other", ["bar.sync 2, 32", "bar.sync 0", "bar.arrive 1, 64"])
def test_barriers_for_parts_of_a_block_are_undecided(other):
    with pytest.raises(Unavailable, match="part of a block"):
        run(branches("bar.sync 1, 32", other, 32), 64)


def test_two_calls_of_a_function_share_its_shared_variable():
    function = """.func relay() { .reg .b32 t, v; .reg .pred p; .shared .align 4 .b8 value[4];
        mov.u32 t, %tid.x; setp.eq.u32 p, t, 0; @p st.shared.u32 [value], t;
        bar.sync 0; ld.shared.u32 v, [value]; ret; }"""
    assert not run("call relay; bar.sync 0; call relay;", 64, functions=function)[1]
    (message,) = run("call relay; call relay;", 64, functions=function)[1]
    assert "in a race" in message


@pytest.mark.parametrize("tile", [2, 8, 16, 32])
@pytest.mark.parametrize("distance", [1, 4, 8, 16])
def test_a_tile_of_a_warp_orders_only_its_own_lanes(tile, distance):
    sync = f"and.b32 i, t, {32 - tile}; shl.b32 mask, {2**tile - 1}, i; bar.warp.sync mask;"
    _, messages = run(PUT + sync + TAKE.format(distance), 64)
    assert ["in a race" in each for each in messages] == [True] * (distance >= tile)


def but_in_block(number, meeting):
    return f"mov.u32 i, %ctaid.x; setp.eq.u32 p, i, {number}; @p bra A; {meeting}; A: "


@pytest.mark.parametrize("careless", [-1, 1500])
def test_one_block_that_races_is_found_among_2_to_the_25_shared_accesses(careless):
    take = TAKE.format(1).replace("st.u32 [own], v;", "")
    body = PUT + but_in_block(careless, "bar.warp.sync -1") + take * 7
    _, messages = run(body, 64, blocks=2**16)
    assert ["of block 1500 reads" in each for each in messages] == [True] * (careless > 0)


@pytest.mark.parametrize("racing", [-1, 1000, 1001])
def test_one_place_with_a_race_is_found_among_2_to_the_20_that_threads_share(racing):
    body = f"""mov.u32 i, %ctaid.x; mad.lo.u32 i, i, 64, t; mad.wide.u32 own, i, 4, begin;
        st.u32 [own], t; bar.sync 0; setp.eq.u32 p, i, {racing}; @p st.u32 [own], 7;
        xor.b32 i, i, 32; mad.wide.u32 at, i, 4, begin; ld.u32 v, [at];"""
    _, messages = run(body, 64, 2**20, blocks=2**14)
    assert [f"offset {4 * racing:,} of" in each for each in messages] == [True] * (racing > 0)


def random_program(draw):
    """Accesses to a few places by a few threads, between meetings of every size."""
    steps, space = [], draw.choice(["shared", "global"])
    start = "mov.u32 cell, row; mad.lo.u32 cell, i, {0}, cell;"
    start, at = (start, "cell") if space == "shared" else ("mad.wide.u32 at, i, {0}, begin;", "at")
    guards = [
        "setp.eq.u32 p, t, t;",
        "setp.ge.u32 p, t, 32;",
        "mov.u32 i, %ctaid.x; setp.eq.u32 p, i, 1;",
        "mov.u32 i, %ctaid.x; mad.lo.u32 i, i, 32, t; setp.lt.u32 p, i, 64;",
    ]
    for number in range(draw.randint(3, 6)):
        if draw.random() < 0.5:
            tile = draw.choice([2, 8, 32, 32])
            sync = f"and.b32 i, t, {32 - tile}; shl.b32 mask, {2**tile - 1}, i; bar.warp.sync mask;"
            sync = f"{draw.choice(guards)} @!p bra M{number}; {sync} M{number}:"
            steps.append(draw.choice([sync, sync, "bar.sync 0;"]))
            continue
        first, value = draw.choice([0, 0, 1, 4, 16, 32]), draw.choice(["7", "7", "t"])
        guard = f"""mov.u32 i, %ctaid.x; mad.lo.u32 i, i, {draw.choice([0, 1, *[64] * 6])}, t;
            sub.u32 i, i, {first}; setp.lt.u32 p, i, {draw.choice([1, 1, 1, 2])};"""
        width, access = draw.choice(
            [
                (4, f"ld.{space}.u32 v, [{at}]"),
                (4, f"st.{space}.u32 [{at}], {value}"),
                (4, f"red.{space}.add.u32 [{at}], 1"),
                (16, f"st.{space}.v4.u32 [{at}], {{7, 7, 7, {value}}}"),
            ]
        )
        place = f"and.b32 i, t, {draw.choice([0, 0, 1])}; {start.format(width)}"
        steps.append(f"{guard} {place} @p {access};")
    return " ".join(steps)


@pytest.mark.parametrize("count", [100, pytest.param(1500, marks=pytest.mark.slow)])
def test_no_race_is_outside_the_suspected_places(monkeypatch, count):
    programs = [random_program(random.Random(seed)) for seed in range(count)]
    found = [bool(run(body, 64, blocks=2)[1]) for body in programs]
    assert count / 4 < sum(found) < count * 3 / 4

    def every_place(area, accesses, size, lockstep):
        return np.arange(len(area.content(accesses[0].lanes.batch)) // size)

    monkeypatch.setattr(races, "suspects", every_place)
    monkeypatch.setattr(races, "_PLACES_AT_ONCE", 64)
    assert found == [bool(run(body, 64, blocks=2)[1]) for body in programs]


def test_lanes_are_ordered_through_a_third():
    body = f"""{PUT} and.b32 i, t, 15; setp.ne.u32 p, i, 0; @p bra A; bar.warp.sync 0x10001;
        A: shl.b32 mask, 1, t; and.b32 mask, mask, 0x10002; setp.eq.u32 p, mask, 0; @p bra B;
        bar.warp.sync 0x10002; setp.ne.u32 p, t, 1; @p bra B; {TAKE.format(1)} B:"""
    assert not run(body, 32)[1]


def wraps(index, blocks):
    """Whether a sample finds a wrap in `at`, the index of a byte. `i` is the block's number."""
    vast = untouched(2**34, torch.uint8)
    body = f"mov.u32 i, %ctaid.x; {index}; add.u64 at, begin, at; st.u8 [at], 0;"
    module = ptx.PtxModule(KERNEL.format(body=body, functions=""))
    geometry, pointers = ptx.Geometry.of((blocks,), (32,), 0, 0), [vast.data_ptr()] * 2
    values = [each.to_bytes(8, "little") for each in pointers]
    found = ptx.execute(
        module, "test", geometry, values, [ptx.TensorView.of("x", vast)], sample=LaunchSample()
    )
    assert all(violation.clause == "memory.overflow" for violation in found)
    return bool(found)


WIDE = "mul.wide.u32 own, i, 4096; cvt.u32.u64 v, own"
WRAPPING = {
    "product": "mad.lo.u32 v, i, 4096, t; cvt.u64.u32 at, v",
    "shift": "shl.b32 v, i, 12; or.b32 v, v, t; mul.wide.u32 at, v, 2",
    "quotient": "mul.lo.u32 v, i, 4096; div.u32 v, v, 96; mul.wide.u32 at, v, 96",
    "truncation": f"{WIDE}; cvt.u64.u32 at, v",
    "in some lanes": """shl.b32 v, i, 12; setp.eq.u32 p, t, 3; @p bra J; mov.u32 v, 0;
        J: cvt.u64.u32 at, v""",
}
HARMLESS = {
    "wide": "mul.wide.u32 at, i, 4096",
    "remainder": f"""{WIDE}; div.u64 at, own, 96; cvt.u32.u64 i, at; mul.lo.u32 i, i, 96;
        sub.u32 v, v, i; cvt.u64.u32 at, v""",
    "low bits": "mad.lo.u32 v, i, 4096, t; cvt.u64.u32 at, v; and.b64 at, at, 127",
    "shortened mask": f"""{WIDE}; and.b64 own, own, 0xffffffc0; cvt.u32.u64 i, own;
        sub.u32 v, v, i; cvt.u64.u32 at, v""",
    "difference in wide registers": """shl.b32 v, i, 12; cvt.u64.u32 at, v;
        mul.wide.u32 own, i, 4096; sub.u64 at, at, own; cvt.s64.s32 at, at""",
    "negative, widened and cut": """sub.u32 v, 0, t; cvt.u64.u32 at, v; add.u64 at, at, 64;
        cvt.s64.s32 at, at""",
    "exact division": "mul.lo.u32 v, i, 7; mul.lo.u32 v, v, 0xb6db6db7; cvt.u64.u32 at, v",
    "overwritten": "shl.b32 v, i, 12; setp.ge.u32 p, i, 9; @p mov.u32 v, 0; cvt.u64.u32 at, v",
    "unused": "shl.b32 v, i, 12; setp.ge.u32 p, i, 9; cvt.u64.u32 at, v; @p ret",
}


@pytest.mark.parametrize("name", WRAPPING)
def test_an_unsigned_offset_fails_from_the_first_block_in_which_it_wraps(name):
    assert not wraps(WRAPPING[name], 2**20)
    assert wraps(WRAPPING[name], 2**20 + 1)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_wrap_that_changes_no_address_is_no_fault(name):
    assert not wraps(HARMLESS[name], 2**22 - 3)


COUNTS = {
    "narrow": "setp.ge.s32 p, i, v",
    "widened": "cvt.s64.s32 own, v; cvt.u64.u32 at, i; setp.ge.s64 p, at, own",
}


@pytest.mark.parametrize("name", COUNTS)
def test_a_count_that_wraps_and_leaves_work_undone_fails(name):
    body = f"mul.lo.s32 v, %nctaid.x, 4096; {COUNTS[name]}; @p ret; cvt.u64.u32 at, i"
    assert not wraps(body, 2**19 - 1)
    assert wraps(body, 2**19) and wraps(body, 2**20)


def strided(count, offset, advance="add.u32 i, i, mask", test="setp.lt.s32 p, i, {}"):
    """A grid-stride loop over `count` rows, in which `i` is the row."""
    start = f"mov.u32 mask, %nctaid.x; cvt.u64.u32 own, i; mov.u32 cell, 0; L: {offset};"
    store = "add.u64 at, begin, at; st.u8 [at], 0;"
    return f"{start} {store} {advance}; {test.format(count)}; @p bra L; mov.u64 at, 0"


NARROW = "shl.b32 v, i, 12; cvt.u64.u32 at, v"
LOOPS = {
    "plain": lambda n: strided(n, NARROW),
    "in two steps": lambda n: strided(n, NARROW, "add.u32 cell, i, mask; add.u32 i, cell, 0"),
    "with an offset of its own": lambda n: strided(
        n,
        "shl.b32 v, %ctaid.x, 12; add.u32 v, v, cell; cvt.u64.u32 at, v",
        "add.u32 i, i, mask; add.u32 cell, cell, 32768",
    ),
    "with a wide bound": lambda n: strided(
        n * 2**11,
        "mov.u64 at, own",
        "add.u32 i, i, mask; cvt.s64.s32 own, i",
        "setp.gt.s64 p, {}, own",
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_sample_reaches_the_last_turn_of_a_grid_stride_loop(name):
    assert not wraps(LOOPS[name](2**20 - 1), 8)
    assert wraps(LOOPS[name](2**20 + 1), 8)


@pytest.mark.parametrize(
    "offset",
    [
        "mul.wide.u32 at, i, 4096",
        f"setp.ge.u32 p, i, 65536; @p ret; {NARROW}",
        "sub.u32 v, i, cell; shl.b32 v, v, 12; cvt.u64.u32 at, v; mov.u32 cell, i",
    ],
    ids=["wide", "another way out", "more than counters"],
)
def test_no_turn_is_made_up(offset):
    assert not wraps(strided(2**22, offset), 8)


class TestARepeatedLaunch:
    ADD = "ld.u32 v, [own]; add.u32 v, v, t; st.u32 [own], v;"

    @pytest.fixture
    def launches(self, monkeypatch):
        """Those that are really executed."""
        made, checked = [], launch._Launch.checked
        monkeypatch.setattr(launch._Launch, "checked", lambda self: made.append(1) or checked(self))
        return made

    def added(self, module, words, threads=4):
        copy = torch.tensor(words, dtype=torch.int32)
        buffer = ptx.TensorView.of("the words", copy)
        ends = [each.to_bytes(8, "little") for each in (buffer.address, buffer.end)]
        found = ptx.execute(module, "test", ptx.Geometry.of((1,), (threads,), 0, 0), ends, [buffer])
        return len(found) or copy.tolist()

    def test_is_spared_only_if_all_is_the_same(self, launches):
        module = ptx.PtxModule(KERNEL.format(body=self.ADD, functions=""))
        assert self.added(module, [5] * 4) == self.added(module, [5] * 4) == [5, 6, 7, 8]
        assert len(launches) == 1
        assert self.added(module, [5, 5, 5, 1]) == [5, 6, 7, 4]
        assert self.added(module, [5] * 4, threads=2) == [5, 6, 5, 5]
        assert self.added(module, [5] * 3) == self.added(module, [5] * 3) == 1

    def test_sees_what_the_last_left_in_a_variable(self):
        body = "atom.global.add.u32 v, [calls], 1; st.u32 [own], v;"
        module = ptx.PtxModule(KERNEL.format(body=body, functions=".global .align 4 .u32 calls;"))
        assert [self.added(module, [9], threads=1) for _ in range(3)] == [[0], [1], [2]]
