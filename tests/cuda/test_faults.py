"""Each kind of fault is reported, with its line, whatever values the kernel computes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ropespec
from ropespec.conformance.backends.ptx import launch
from ropespec.conformance.frameworks.torch import untouched
from ropespec.cuda import LaunchError

pytestmark = pytest.mark.usefixtures("emulation")

LINES = Path(__file__).with_name("faults.cu").read_text().splitlines()

FAULTS = {
    "read_past": "thread 63 of block 0 reads out of bounds, at offset 64 of argument 1",
    "write_before": "thread 0 of block 0 writes out of bounds, at offset -1 of argument 1",
    "half_argument": "reads out of bounds",
    "half_result": "writes out of bounds",
    "helper_argument": "reads out of bounds",
    "vector_tail": "reads out of bounds",
    "copy_past": "reads out of bounds",
    "sincos_past": "writes out of bounds",
    "atomic_past": "out of bounds",
    "misaligned": "misaligned access, at offset 1 of",
    "static_shared_past": "byte 128 of the shared variable two, which has 128 bytes",
    "dynamic_shared_past": "byte 16 of dynamic shared memory, which has 16 bytes",
    "local_array_past": "thread 4 of block 0 writes out of bounds, at byte 16 of the thread's",
    "no_barrier": "thread 0 .* writes .* variable value in a race: .* no barrier",
    "no_second_barrier": "thread 31 of block 0 writes .* thread 15 reads it",
    "warp_barrier_for_a_block": "thread 32 of block 0 reads .* no barrier",
    "fence_for_a_barrier": "no barrier",
    "raced_index": "shared variable start in a race",
    "lost_update": "writes .* in a race: .* reads it",
    "different_values": "thread 1 .* writes .* thread 0 .* writes it",
    "two_blocks": "block 1 writes .* block 0 writes it",
    "same_bits_and_then_others": "block 1 writes .* block 0 writes it",
    "same_bits_after_a_read": "block 1 writes .* in a race",
    "each_block_negates": "block 0 writes .* block 1 reads it",
    "divergent_barrier": "divergent barrier: thread 32 waits at",
    "divergent_shuffle": "waits for ever .* thread 16 waits at",
    "outside_its_mask": "thread 16 of block 0 is not in the mask 0x0000ffff",
    "endless": "seems to hang",
    "asserts": "thread 63 of block 0 fails an assertion",
}


def kernel(name):
    return ropespec.cuda.load("faults.cu").get_function(name)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_names_its_line(name):
    line = next(number for number, text in enumerate(LINES, 1) if text.endswith(f"// {name}"))
    with pytest.raises(LaunchError, match=f"^faults.cu, line {line}: .*{FAULTS[name]}"):
        kernel(name)((2,), (64,), (torch.zeros(128)[32:96],), shared_mem=16)


def test_blocks_may_store_the_same_bits_in_one_place():
    x = torch.zeros(64)
    kernel("same_bits")((3,), (64,), (x,))
    assert x.tolist() == list(range(64))


@pytest.mark.parametrize(
    ("file", "name", "message"),
    [("faults.cu", "absent", "has no such kernel"), ("absent.cu", "rope", "no such file")],
)
def test_a_wrong_name_in_a_call_is_bad_usage(file, name, message):
    calls = []

    @ropespec.kernel(device="cpu")
    def wrapper(x, cos, sin):
        calls.append(name)
        ropespec.cuda.load(file).get_function(name)((1,), (1,), (x,))

    with pytest.raises(ValueError, match=message):
        ropespec.check(wrapper)
    assert len(calls) == 1


@st.composite
def views(draw):
    view = torch.arange(120.0).view(4, 5, 6).permute(draw(st.permutations(range(3))))
    cuts = [slice(draw(st.integers(0, 3)), None, draw(st.integers(1, 3))) for _ in range(3)]
    return view[tuple(cuts)].expand(draw(st.integers(1, 2)), -1, -1, -1)


@settings(max_examples=8)
@given(views())
def test_bounds_are_exactly_the_elements_of_a_view(view):
    launch, out, read = kernel("read_at"), torch.empty(1), set()
    for index in range(-2, 122):
        try:
            launch((1,), (1,), (view, index - view.storage_offset(), out))
        except LaunchError:
            continue
        read.add(out.item())
    assert read == set(view.flatten().tolist())


def test_a_launch_goes_on_after_a_race():
    x = torch.ones(3)
    with pytest.raises(LaunchError, match="in a race"):
        kernel("races_and_finishes")((3,), (2,), (x,))
    assert (x >= 2).all()


def test_shared_memory_does_not_outlive_its_block():
    x = torch.zeros(2)
    kernel("unwritten_shared")((2,), (1,), (x,))
    assert x[0] == 1
    assert x[1].isnan()


@pytest.mark.parametrize(
    ("grid", "block", "shared_mem", "message"),
    [
        ((2**31,), (1,), 0, "grid.x is 2,147,483,648"),
        ((1, 65_536), (1,), 0, "grid.y is 65,536"),
        ((1, 1, 65_536), (1,), 0, "grid.z is 65,536"),
        ((1,), (1, 1, 65), 0, "block.z is 65"),
        ((1,), (33, 32), 0, "1,056 threads"),
        ((1,), (0,), 0, "0 threads"),
        ((1,), (1,), 49_153, "49,153 bytes of shared memory"),
        ((1,), (1,), 10_000, "50,000 bytes of shared memory"),
    ],
)
def test_cudas_limits(grid, block, shared_mem, message):
    with pytest.raises(LaunchError, match=rf"^test_faults.py, line \d+: .*{message}"):
        kernel("large_shared")(grid, block, (torch.zeros(1),), shared_mem=shared_mem)


def test_a_request_for_shared_memory_is_a_limit_too():
    launch = kernel("large_shared")
    launch.max_dynamic_shared_size_bytes = 60_000
    launch((1,), (1,), (torch.zeros(1),), shared_mem=60_000)
    with pytest.raises(LaunchError, match="60,001 bytes of shared memory"):
        launch((1,), (1,), (torch.zeros(1),), shared_mem=60_001)


def test_waiting_for_another_block_is_undecided(monkeypatch):
    monkeypatch.setattr(launch, "_STEPS", 2**6)
    with pytest.raises(ropespec.Unsupported, match="wait for each other"):
        kernel("waits_for_a_later_block")((2**17,), (1,), (torch.zeros(1, dtype=torch.int32),))


def test_an_unsigned_offset_that_becomes_a_negative_int_is_said_to_wrap():
    x = untouched(2**31 + 64, torch.float32)
    with pytest.raises(LaunchError, match="uses an offset that has wrapped"):
        kernel("read_at")((1,), (1,), (x, -(2**31) + 8, torch.empty(1)))


def test_a_pointer_inside_a_struct_is_undecided():
    x = torch.zeros(1)
    with pytest.raises(ropespec.Unsupported, match="pass the tensor itself"):
        kernel("boxed_pointer")((1,), (1,), (np.uint64(x.data_ptr()), torch.zeros(1)))


X = torch.zeros(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, 0), "read_at takes 3 arguments, and got 2"),
        ((X.half(), 0, X), "argument 1 of read_at points to float32, and the tensor holds float16"),
        ((X, np.int32(0), X), r"argument 2 of read_at is int64, and got int32: pass numpy.int64"),
        ((X, 0.0, X), "is int64, and got float64"),
        ((X, X, X), "is int64: pass a NumPy scalar, not Tensor"),
        ((X.data_ptr(), 0, X), "is a pointer: pass the torch tensor itself"),
        ((X.numpy(), 0, X), "is a pointer: .* not ndarray"),
        ((X.to("meta"), 0, X), "not on cpu and meta"),
        (X, "must be a tuple"),
    ],
)
def test_arguments_must_fit_their_parameters(arguments, message):
    with pytest.raises(ValueError, match=message):
        kernel("read_at")((1,), (1,), arguments)


def test_an_index_tensor_must_have_the_kernels_width():
    with pytest.raises(ValueError, match="points to int32, and the tensor holds int64"):
        kernel("waits_for_a_later_block")((1,), (1,), (torch.ones(1, dtype=torch.int64),))
