"""The interpreter gives Triton's constructs their meaning. Expected values come from torch."""

import pytest
import torch

pytest.importorskip("triton")

import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.semantic import TritonSemantic
from triton.tools.tensor_descriptor import TensorDescriptor

import ropespec
from ropespec.conformance.backends.triton import builder, operations, support
from ropespec.conformance.backends.triton.launch import bind, launch

HALF = tl.constexpr(0.5)
DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def run(kernel, grid, *arguments, **keywords):
    return launch(kernel, grid, bind(kernel, arguments, keywords))


def compiled(kernel, grid, x, out, *constants):
    """Without fused multiply-adds, which the interpreter never makes."""
    result = out.cuda()
    kernel[grid](x.cuda(), result, *constants, enable_fp_fusion=False)
    out.copy_(result)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def anywhere(request):
    """The same expectations hold for the interpreter and for hardware."""
    if request.param == "cpu":
        return run
    request.getfixturevalue("gpu")
    return compiled


def values(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


@triton.jit
def tile(pointer):
    return pointer + tl.program_id(0) * 64 + tl.arange(0, 8)[:, None] * 8 + tl.arange(0, 8)[None, :]


@triton.jit
def mapped(x_ptr, out_ptr, F: tl.constexpr):
    tl.store(tile(out_ptr), F(tl.load(tile(x_ptr))))


@triton.jit
def arithmetic(x):
    return (x * x.T - x) * x + 1


@triton.jit
def swapped(x):
    even, odd = x.reshape(8, x.shape[1] // 2, 2).split()
    return tl.interleave(-odd, even)


@triton.jit
def flipped(x):
    return tl.flip(x, 1)


@triton.jit
def gathered(x):
    return tl.gather(x, tl.broadcast_to(tl.arange(0, 8)[None, :] ^ 4, 8, 8), 1)


@triton.jit
def reduced(x):
    return tl.max(x, 0)[None, :] + x.min(1, keep_dims=True) + tl.max(x)


@triton.jit
def located(x):
    return tl.argmax(x, 0)[None, :] * 8 + x.argmin(-1, keep_dims=True)


@triton.jit
def converted(x):
    whole = libdevice.int2float_rn(libdevice.float2int_rd(4 * x))
    return libdevice.add_rn(whole, libdevice.double2float_rn(x.to(tl.float64) / 3))


@triton.jit
def scanned(x):
    return tl.cumsum(tl.floor(4 * x), 0) + tl.sum(tl.floor(x), -1)[:, None]


@triton.jit
def logic(x):
    return tl.where(x > 0 and not x > 1 or x < -1, HALF * x, max(x, 0.25))  # noqa: RUF021


@triton.jit
def signed_division(x):
    n = (10 * x).to(tl.int32)
    return n // 3 * 10 + n % 3 + (n.to(tl.uint32) >> 30).to(tl.int32) * 100


def signed_division_in_torch(x):
    n = (10 * x).long()
    return n.div(3, rounding_mode="trunc") * 10 + n.fmod(3) + (n % 2**32 >> 30) * 100


def reduced_in_torch(x):
    return x.amax(1, True) + x.amin(2, True) + x.amax((1, 2), True)


@pytest.mark.parametrize(
    ("function", "expected", "dtypes"),
    [
        (arithmetic, lambda x: (x * x.mT - x) * x + 1, DTYPES),
        (swapped, lambda x: torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2), DTYPES),
        (flipped, lambda x: x.flip(-1), DTYPES),
        (gathered, lambda x: x.roll(4, -1), DTYPES),
        (reduced, reduced_in_torch, DTYPES[:1]),
        (located, lambda x: x.argmax(1, True) * 8 + x.argmin(2, True), DTYPES[:1]),
        (converted, lambda x: (4 * x).floor() + (x.double() / 3).float(), DTYPES[:1]),
        (scanned, lambda x: (4 * x).floor().cumsum(1) + x.floor().sum(2, True), DTYPES[:1]),
        (logic, lambda x: (x / 2).where((x > 0) & (x <= 1) | (x < -1), x.clamp(0.25)), DTYPES),
        (signed_division, signed_division_in_torch, DTYPES[:1]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_matches_torch_bit_for_bit(anywhere, function, expected, dtypes):
    for dtype in dtypes:
        x = values(5, 8, 8, dtype=dtype)
        out = torch.empty_like(x)
        assert anywhere(mapped, (5,), x, out, function) is None
        assert torch.equal(out, expected(x).to(dtype))


@triton.jit
def powers(x):
    return libdevice.pow(tl.abs(x), 1.5) + tl.sin(x) * tl.exp2(x) + libdevice.fast_cosf(x)


@triton.jit
def ieee_product(x):
    return tl.dot(x, x, input_precision="ieee")


@triton.jit
def default_product(x):
    return tl.dot(x, x)


@triton.jit
def truncated(x):
    return x.to(tl.bfloat16, fp_downcast_rounding="rtz").to(tl.float32)


def without_low_bits(x, count):
    return (x.view(torch.int32) >> count << count).view(torch.float32)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (powers, lambda x: x.abs() ** 1.5 + x.sin() * x.exp2() + x.cos()),
        (ieee_product, lambda x: x @ x),
        (default_product, lambda x: without_low_bits(x, 13) @ without_low_bits(x, 13)),
        (truncated, lambda x: without_low_bits(x, 16)),
    ],
    ids=lambda value: value.__name__,
)
def test_is_close_to_torch(function, expected):
    x = values(3, 8, 8)
    out = torch.empty_like(x)
    assert run(mapped, (3,), x, out, function) is None
    torch.testing.assert_close(out, expected(x))


@triton.jit
def times_identity(x_ptr, out_ptr):
    row, column = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    product = tl.dot(tl.load(x_ptr + row * 16 + column), (row == column).to(tl.float32))
    tl.store(out_ptr + row * 16 + column, product)


def test_a_product_truncates_to_tf32(anywhere):
    x, out = values(16, 16), torch.empty(16, 16)
    assert anywhere(times_identity, (1,), x, out) is None
    assert torch.equal(out, without_low_bits(x, 13))


@triton.jit
def ragged(x_ptr, counts_ptr):
    program = tl.program_id(0)
    tl.store(x_ptr + program, tl.load(x_ptr + program) + 1)
    if program % 4 == 3:
        return
    total, left = 0, program
    for step in range(program, tl.load(counts_ptr + program), 2):
        total += step
    while left > 0:
        total, left = total + 100, left - 3
    tl.store(x_ptr + program, tl.load(x_ptr + program) + total)


def test_programs_that_part_ways_store_once():
    x, counts = torch.zeros(11, dtype=torch.int32), torch.arange(11).flip(0) * 2
    assert run(ragged, (11,), x, counts) is None
    sums = [sum(range(p, counts[p], 2)) + 100 * len(range(p, 0, -3)) for p in range(11)]
    assert x.tolist() == [1 + (p % 4 != 3) * sums[p] for p in range(11)]


def test_programs_too_many_to_run_together(monkeypatch):
    monkeypatch.setattr(builder, "_LANES", 128)
    x = values(5, 8, 8)
    expected = x.flip(-1)
    assert run(mapped, (5,), x, x, flipped) is None
    assert torch.equal(x, expected)


@triton.jit
def either(a_ptr, b_ptr, out_ptr, shift):
    lanes = tl.arange(0, 4)
    pointers = tl.where(lanes < 2, a_ptr, b_ptr).to(tl.int64).to(a_ptr.dtype)
    tl.store(out_ptr + lanes, tl.load(pointers + lanes % 2 + shift))


def test_a_pointer_keeps_its_tensor_through_where_and_integers():
    memory, out = torch.arange(8.0), torch.zeros(4)
    assert run(either, (1,), memory[:3], memory[4:6], out, 0) is None
    assert out.tolist() == [0, 1, 4, 5]
    assert "offset 2 of b_ptr" in run(either, (1,), memory[:3], memory[4:6], out, 1).message


@triton.jit
def read_at(x_ptr, offset):
    tl.load(x_ptr + offset)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:, :, 1:3],
        lambda x: x.permute(2, 0, 1)[::2, 1],
        lambda x: x[1, :1, 2:].expand(5, -1),
        lambda x: x[:0],
    ],
)
def test_bounds_are_the_elements_of_a_view(view):
    x = view(torch.arange(24).view(2, 3, 4))
    allowed = {n for n in range(-30, 30) if run(read_at, (1,), x, n) is None}
    assert allowed == set((x - x.storage_offset()).flatten().tolist())


@triton.jit
def wrapping(x_ptr, big, live):
    lanes = tl.arange(0, 4)
    tl.load(x_ptr + lanes * big, mask=lanes < live)
    tl.load(x_ptr + (lanes + big + big - big - big))


def test_a_wrap_counts_only_where_it_moves_an_access():
    assert run(wrapping, (1,), torch.zeros(4), 2**30, 1) is None
    assert run(wrapping, (1,), torch.zeros(4), 2**30, 4).clause == "memory.overflow"


@triton.jit
def neighbour(x_ptr, out_ptr):
    program = tl.program_id(0)
    tl.store(out_ptr + program, tl.load(x_ptr + (program ^ 1)))


def test_reading_what_another_program_writes_is_a_race_through_any_argument():
    x = torch.arange(4.0)
    assert run(neighbour, (4,), x, x.clone()) is None
    assert run(neighbour, (4,), x, x.view(2, 2)).clause == "memory.race"


@triton.jit
def tiled_copy(source, out_ptr, rows):
    out = tl.make_tensor_descriptor(out_ptr, [rows, 8], [8, 1], [4, 8])
    out.store([tl.program_id(0) * 4, 0], source.load([tl.program_id(0) * 4, 0]) + 1)


def test_tensor_descriptors_pad_and_clip():
    x, out = values(5, 8), torch.zeros(7, 8)
    assert run(tiled_copy, (2,), TensorDescriptor.from_tensor(x, [4, 8]), out, 7) is None
    assert torch.equal(out, torch.cat([x, torch.zeros(2, 8)]) + 1)


@triton.jit
def block_copy(x_ptr, out_ptr, CHECKED: tl.constexpr):
    source = tl.make_block_ptr(x_ptr, (5, 8), (8, 1), (0, 0), (4, 8), (1, 0))
    out = tl.make_block_ptr(out_ptr, (5, 8), (8, 1), (tl.program_id(0) * 4, 0), (4, 8), (1, 0))
    block = tl.load(tl.advance(source, (tl.program_id(0) * 4, 0)), boundary_check=CHECKED)
    tl.store(out, block, boundary_check=(0,))


@pytest.mark.skipif(
    not hasattr(TritonSemantic, "make_block_ptr"), reason="this Triton has no block pointers"
)
def test_block_pointers_check_only_the_axes_that_they_are_told_to():
    x, out = values(5, 8), torch.zeros(5, 8)
    assert run(block_copy, (2,), x, out, (0,)) is None
    assert torch.equal(out, x)
    assert run(block_copy, (2,), x, out, (1,)).clause == "memory.bounds"


@triton.jit
def searching(ends_ptr):
    sequence = 0
    while tl.load(ends_ptr + sequence) <= tl.program_id(0):
        sequence += 1


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        (ragged, (torch.zeros(30, dtype=torch.int32), torch.full((30,), 10**6))),
        (searching, (torch.arange(1, 31),)),
    ],
    ids=["for", "while"],
)
def test_a_large_launch_that_would_take_minutes_is_declined(kernel, arguments, monkeypatch):
    monkeypatch.setattr("ropespec.conformance.backends.triton.values._MOST_TURNS", 100)
    with pytest.raises(ropespec.Unsupported, match="too slow to interpret"):
        launch(kernel, (30,), bind(kernel, arguments, {}), large=True)


@triton.jit
def assembly(x):
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)


def test_what_cannot_be_run_is_declined():
    with pytest.raises(ropespec.Unsupported, match="inline_asm"):
        run(mapped, (1,), values(64), values(64), assembly)


def test_the_self_test_notices_wrong_arithmetic(monkeypatch):
    assert support.obstacle.__wrapped__() is None
    monkeypatch.setitem(operations.TYPES, "bf16", operations.TYPES["int16"])
    assert "bfloat16" in support.obstacle.__wrapped__()
