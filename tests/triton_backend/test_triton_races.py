"""A race is an outcome that depends on the order of the programs, and nothing else is."""

import pytest
import torch

pytest.importorskip("triton")

import triton
import triton.language as tl

from ropespec.conformance.backends.triton.launch import bind, launch


def run(kernel, programs, *arguments):
    return launch(kernel, (programs,), bind(kernel, arguments, {}))


@triton.jit
def overlapping(x_ptr, out_ptr, F: tl.constexpr):
    """Each program loads the whole of x, of which it owns four elements, and doubles those."""
    lanes = tl.arange(0, 8)
    mine = lanes // 4 == tl.program_id(0)
    x = tl.load(x_ptr + lanes)
    F(x, mine, lanes, out_ptr + tl.program_id(0) * 8)
    tl.store(x_ptr + lanes, 2 * x, mine)


@triton.jit
def masked_off(x, mine, lanes, out):
    tl.store(out + lanes, tl.sin(x.to(tl.float16).to(tl.float32)) + 1, mine)


@triton.jit
def selected_away(x, mine, lanes, out):
    tl.store(out, tl.sum(tl.where(mine, x, 0)))


@triton.jit
def in_a_false_mask(x, mine, lanes, out):
    tl.store(out + lanes, 1.0, mine & (x > 0))


@triton.jit
def moved_within_its_lanes(x, mine, lanes, out):
    even, odd = x.reshape(4, 2).split()
    tl.store(out + lanes, tl.interleave(odd, even), mine)


@triton.jit
def summed_by_rows(x, mine, lanes, out):
    rows = tl.dot(x.reshape(2, 4), tl.full((4, 4), 1, tl.float32))
    tl.store(out + lanes, tl.cumsum(rows, 1).reshape(8), mine)


@triton.jit
def an_address_that_is_masked_off(x, mine, lanes, out):
    tl.load(out + x.to(tl.int32) % 8, mine)


@triton.jit
def stored(x, mine, lanes, out):
    tl.store(out + lanes, x)


@triton.jit
def times_zero(x, mine, lanes, out):
    tl.store(out + lanes, x * mine)


@triton.jit
def reduced(x, mine, lanes, out):
    tl.store(out, tl.argmax(x, 0))


@triton.jit
def scanned(x, mine, lanes, out):
    tl.store(out + lanes, tl.cumsum(x, 0), mine)


@triton.jit
def flipped(x, mine, lanes, out):
    tl.store(out + lanes, tl.flip(x, 0), mine)


@triton.jit
def gathered(x, mine, lanes, out):
    tl.store(out + lanes, tl.gather(x, lanes ^ 4, 0), mine)


@triton.jit
def multiplied(x, mine, lanes, out):
    columns = tl.dot(tl.full((2, 2), 1, tl.float32), x.reshape(2, 4))
    tl.store(out + lanes, columns.reshape(8), mine)


@triton.jit
def a_condition(x, mine, lanes, out):
    tl.store(out + lanes, tl.where(x > 100, 1.0, 0.0))


@triton.jit
def a_mask(x, mine, lanes, out):
    tl.store(out + lanes, 1.0, x > 100)


@triton.jit
def an_address(x, mine, lanes, out):
    tl.load(out + x.to(tl.int32) % 8)


@triton.jit
def a_fill(x, mine, lanes, out):
    tl.store(out + lanes, tl.load(out + lanes, mine, x))


@triton.jit
def a_branch(x, mine, lanes, out):
    if tl.max(x) > 100:
        tl.store(out, 1.0)


@triton.jit
def a_loop(x, mine, lanes, out):
    for _ in range(tl.max(x).to(tl.int32) // 100):
        tl.store(out, 1.0)


@triton.jit
def a_corner(x, mine, lanes, out):
    tiles = tl.make_tensor_descriptor(out, [1, 8], [8, 1], [1, 8])
    tiles.load([0, tl.max(x).to(tl.int32) // 100])


UNUSED = [masked_off, selected_away, in_a_false_mask, moved_within_its_lanes, summed_by_rows]
UNUSED += [an_address_that_is_masked_off]
USED = [stored, times_zero, reduced, scanned, flipped, gathered, multiplied, a_condition, a_mask]
USED += [an_address, a_fill, a_branch, a_loop, a_corner]


@pytest.mark.parametrize("function", UNUSED + USED, ids=lambda function: function.__name__)
def test_a_load_of_what_another_program_changes_races_only_if_it_is_used(function):
    x = torch.arange(1.0, 9)
    violation = run(overlapping, 2, x, torch.zeros(16), function)
    assert (violation and violation.clause) == ("memory.race" if function in USED else None)
    assert x.tolist() == list(range(2, 18, 2))


@triton.jit
def two_stores(x_ptr, first, second):
    tl.store(x_ptr, tl.load(first + tl.program_id(0)))
    tl.store(x_ptr, tl.load(second + tl.program_id(0)))


@pytest.mark.parametrize(
    ("first", "second", "races"),
    [
        ([1, 1, 1], [2, 2, 2], False),
        ([1, 2, 3], [4, 4, 4], False),
        ([1, 1, 1], [torch.nan] * 3, False),
        ([1, 1, 1], [2, 2, 3], True),
        ([1, 1, 1], [2, 1, 2], True),
        ([1, 1, 1], [0.0, -0.0, 0.0], True),
    ],
)
def test_programs_must_leave_the_same_bits(first, second, races):
    values = torch.tensor([first, second], dtype=torch.bfloat16)
    violation = run(two_stores, 3, torch.zeros(1, dtype=torch.bfloat16), *values)
    assert ("with other bits" in violation.message) if races else violation is None


@triton.jit
def scaled_by_all(x_ptr, factor, APART: tl.constexpr):
    if APART and tl.program_id(0) == 2:  # which parts the programs
        return
    tl.store(x_ptr, tl.load(x_ptr) * factor)


@pytest.mark.parametrize("apart", [False, True])
def test_programs_that_each_update_one_element_race_unless_nothing_changes(apart):
    assert run(scaled_by_all, 3, torch.ones(1), -1.0, apart).clause == "memory.race"
    assert run(scaled_by_all, 3, torch.ones(1), 1.0, apart) is None
