"""Correct kernels give what torch gives, emulated and (with -m gpu) on hardware."""

import itertools
import math

import numpy as np
import pytest
import torch

import ropespec

pytestmark = pytest.mark.usefixtures("device")

TYPES = {torch.float64: "double", torch.float16: "half", torch.bfloat16: "__nv_bfloat16"}
TEMPLATES = (
    *(f"kernels::reverse<{name}>" for name in TYPES.values()),
    *(f"fused<{name}>" for name in ("half2", "__nv_bfloat162")),
)


def kernel(name):
    return ropespec.cuda.load("features.cu", name_expressions=TEMPLATES).get_function(name)


def test_every_thread_of_a_three_dimensional_launch_runs():
    wanted = list(itertools.product(*map(range, (4, 3, 2, 2, 7, 5))))
    out = torch.empty(len(wanted), 6, dtype=torch.int32)
    kernel("coordinates")((2, 3, 4), (5, 7, 2), (out,))
    assert list(map(tuple, out.tolist())) == wanted


def test_barriers_order_a_block_of_the_largest_size():
    x, out = torch.arange(3 * 1024.0), torch.empty(3)
    kernel("tree_sum")((3,), (1024,), (x, out))
    assert torch.equal(out, x.view(3, -1).sum(1))


@pytest.mark.parametrize("dtype", TYPES)
def test_dynamic_shared_memory_in_a_template(dtype):
    x = torch.arange(45, dtype=dtype)
    kernel(f"kernels::reverse<{TYPES[dtype]}>")((1,), (96,), (x, np.int32(45)), shared_mem=x.nbytes)
    assert x.tolist() == list(range(44, -1, -1))


def test_more_shared_memory_on_request():
    x = torch.arange(2, dtype=torch.float64)
    launch = kernel("kernels::reverse<double>")
    launch.max_dynamic_shared_size_bytes = 60_000
    launch((1,), (2,), (x, np.int32(2)), shared_mem=60_000)
    assert x.tolist() == [1, 0]


def test_a_warp_barrier_orders_its_warp():
    x = torch.arange(64.0)
    kernel("reverse_in_warps")((1,), (64,), (x,))
    assert torch.equal(x, torch.arange(64.0).view(2, 32).flip(1).flatten())


def test_threads_may_store_the_same_value():
    x, out = torch.arange(3.0), torch.empty(3, 40)
    kernel("everyone_stores_the_same")((3,), (40,), (x, out))
    assert torch.equal(out, x[:, None].expand(3, 40))


def test_warp_operations():
    out = torch.empty(8, 32, dtype=torch.int32)
    kernel("warp_operations")((1,), (32,), (out,))
    lanes = range(32)
    assert out.tolist() == [
        [lane // 8 * 8 + 3 for lane in lanes],
        [lane - 3 if lane % 16 >= 3 else lane for lane in lanes],
        [lane + 3 if lane % 16 < 13 else lane for lane in lanes],
        [lane - 8 if lane & 8 else lane for lane in lanes],
        [0x01010101] * 32,
        [1] * 32,
        [7] * 32,
        [0] * 4 + [4] * 28,
    ]


def test_cooperative_groups():
    out = torch.empty(2, 64, dtype=torch.int32)
    kernel("groups")((1,), (16, 4), (out,))
    assert out[0].tolist() == [100 * (rank // 8) + (rank % 8 ^ 1) for rank in reversed(range(64))]
    assert out[1].tolist() == [2 * (rank % 16 >= 8) for rank in range(64)]


@pytest.mark.parametrize(
    ("dtype", "name"), [(torch.float16, "half2"), (torch.bfloat16, "__nv_bfloat162")]
)
def test_a_fused_multiply_add_of_pairs_rounds_once(dtype, name):
    a, b, c = (torch.linspace(1, end, 64).to(dtype) for end in (1.9, 1.7, 1.3))
    swapped = b.view(16, 2, 2).flip(1).flatten()
    exact = a.float() * swapped.float() + c.float()  # in [1, 2), float32 holds every bit
    assert not torch.equal(a * swapped + c, exact.to(dtype))
    kernel(f"fused<{name}>")((1,), (32,), (a, b, c))
    assert torch.equal(c, exact.to(dtype))


def test_vector_types():
    x, out = torch.linspace(-3, 5, 40), torch.empty(40, dtype=torch.bfloat16)
    kernel("vectors")((1,), (10,), (x, out))
    assert torch.equal(out, x.bfloat16())


def test_atomics_do_not_race_with_each_other():
    x, counts = torch.arange(150, dtype=torch.int32) ** 2 % 7, torch.zeros(7, dtype=torch.int32)
    kernel("histogram")((3,), (50,), (x, counts))
    assert counts.tolist() == x.bincount(minlength=7).tolist()


def test_threads_may_write_different_bytes_of_an_element():
    x = torch.full((8,), math.pi)
    kernel("neighbouring_bytes")((1,), (32,), (x,))
    assert not x.any()


def test_the_kernels_of_a_module_share_its_variables():
    out = torch.empty(1)
    kernel("remember")((1,), (1,), (np.float32(7), np.int32(1)))
    kernel("recall")((1,), (1,), (out,))
    assert out.item() == 21


def test_maths_functions():
    x, out = torch.linspace(0.1, 3, 17), torch.empty(17, 10)
    kernel("functions")((1,), (17,), (x, out))
    v = x.double()
    trig = [f(angle) for angle in (v, v, math.pi * v) for f in (torch.sin, torch.cos)]
    rest = [v**-0.5, v**0.25 + (-v).exp() + v.log2(), 2 * v + 1 / v]
    wanted = torch.stack([*trig, *rest, v.clamp(max=2) + v.floor().clamp(min=1)], 1)
    torch.testing.assert_close(out, wanted.float())


def test_integer_intrinsics():
    out = torch.empty(11, dtype=torch.int32)
    kernel("integers")((1,), (1,), (np.uint32(0x01020304), out))
    assert out[:7].tolist() == [5, 7, 0x20C04080, 0x010203, 0x04030201, 2**31 - 1, 0x3F800000]
    assert out[7:].tolist() == [-255, 0x05010203, -2 * 0x020304, 32_767]


def test_scalars_and_structs_arrive_as_cupy_passes_them():
    out = torch.empty(1, dtype=torch.float64)
    affine = np.array((2, 100), [("scale", np.float32), ("shift", np.int32)])
    scalars = (-3, np.int64(2**40), np.float32(0.5), True, np.float16(0.25), affine)
    kernel("scalars")((1,), (1,), (out, None, *scalars))
    assert out.item() == (-3 + 2**40 + 0.5 + 1 + 0.25) * 2 + 100


def test_an_empty_grid_launches_nothing():
    x = torch.ones(8)
    kernel("neighbouring_bytes")((0, 3), (32,), (x,))
    assert x.all()
