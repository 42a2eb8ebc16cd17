"""Eager kernels that take only contiguous caches, and write to them by offsets of their own."""

import ctypes
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from recipes import turn

import ropespec
from ropespec.conformance.backends.far_slots import watching
from ropespec.conformance.frameworks.torch import Torch
from ropespec.conformance.runner.local import LocalSession
from ropespec.conformance.runner.not_tested import not_tested
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.targets import kernel_of

pytestmark = pytest.mark.filterwarnings("ignore:put_ does not have a deterministic")
UNTESTED = "offsets in caches past 2^31 elements"


def indexed(flat, at, rows):
    flat[at] = rows


def copied(flat, at, rows):
    flat.index_copy_(0, at.long(), rows)


def scattered(flat, at, rows):
    flat.copy_(flat.scatter(0, at.long(), rows))


def cloned(flat, at, rows):
    new = flat.clone()
    new[at] = rows
    return new


def scanned(flat, at, rows):
    assert flat.float().isfinite().all() and flat.abs().max() < 1e4
    flat[at] = rows


def masked(flat, at, rows):
    new, mask = torch.zeros_like(flat), torch.zeros_like(flat, dtype=torch.bool)
    new[at], mask[at] = rows, True
    return torch.where(mask, new, flat)


def put(flat, at, rows):
    flat.put_(at.long(), rows + 0 * flat.take(at.long()) + 0 * flat.gather(0, at.long()))


def serving(flat, at, rows):
    with torch.inference_mode():
        wide = flat.to(torch.float32).reshape(-1)
        wide[at] = rows.float()
        flat.copy_(wide)


def looped(flat, at, rows):
    for start, row in zip(at[::64].tolist(), rows.split(64), strict=True):
        flat[start : start + 64] = row


def by_numpy(flat, at, rows):
    bits = flat.view(torch.int16).numpy().copy()
    bits[at] = rows.view(torch.int16)
    return torch.from_numpy(bits).view(flat.dtype)


def through_numpy(flat, at, rows):
    flat.numpy()[at.numpy()] = rows.numpy()


def scanned_by_numpy(flat, at, rows):
    assert flat.view(torch.int16).numpy().max() < 0x7C00
    flat[at] = rows


def listed(flat, at, rows):
    flat[at] = rows + 0 * len(flat.tolist() if len(flat) > 2**20 else [])


def in_chunks(flat, at, rows):
    new = torch.empty_like(flat)
    for to, source in zip(new.split(2**22), flat.split(2**22), strict=True):
        to.copy_(source)
    new[at] = rows
    return new


def joined(flat, at, rows):
    return cloned(torch.cat([flat[:1], flat[1:]]), at, rows)


def with_a_spare_slot(flat, at, rows):
    longer = torch.cat([flat, flat.new_zeros(1024)])
    longer[at] = rows
    flat.copy_(longer[:-1024])


def stacked(flat, at, rows):
    both = torch.stack([flat, flat], -1)
    both[at, 1] = rows
    flat.copy_(both[:, 1])


def flipped(flat, at, rows):
    return cloned(flat.flip(0).flip(0), at, rows)


def with_a_fallback(flat, at, rows):
    try:
        flat.copy_(flipped(flat, at, rows))
    except MemoryError:
        flat.zero_()


def checking_its_size(flat, at, rows):
    assert len(flat) < 2**31, "too large"
    flat[at] = rows


def with_a_table_of_its_own(flat, at, rows):
    flat[at] = rows * torch.ones(2**17, dtype=torch.float32).half()[5]


def staged_in_numpy(flat, at, rows):
    staging = np.ones(len(flat), np.float16)
    staging[at] = rows.numpy()
    flat[at] = torch.from_numpy(staging[at])


def out_of_range_in_its_own_words(flat, at, rows):
    if len(flat) > 2**31:
        raise ValueError("the size of the cache is out of range")
    flat[at] = rows


FOLLOWED = [indexed, copied, scattered, put, cloned, scanned, masked, serving, looped]
FOLLOWED += [through_numpy, by_numpy, in_chunks, joined, with_a_spare_slot, stacked]
FOLLOWED += [with_a_table_of_its_own]
UNGUARDED = [scanned_by_numpy, listed, flipped, with_a_fallback, staged_in_numpy]
NOT_FOLLOWED = [*UNGUARDED, checking_its_size, out_of_range_in_its_own_words]


def check(store, offsets, **limits):
    @ropespec.kernel(layout="thd", dtypes="float16", contiguous=("k_cache",), **limits)
    def kernel(x, cos, sin, k_cache, slots):
        x, width = turn(x, cos[:, None], sin[:, None]), k_cache[0, 0].numel()
        at = slots[slots >= 0, None].to(offsets) * width + torch.arange(width).to(
            slots.device, offsets
        )
        new = store(k_cache.view(-1), at.flatten(), x[slots >= 0].flatten())
        return x if new is None else (x, new.view(k_cache.shape))

    return ropespec.check(kernel, select="far-slots")


@pytest.mark.parametrize("store", FOLLOWED + NOT_FOLLOWED)
def test_wide_offsets_pass_and_are_tested_if_the_kernel_can_be_followed(store):
    report = check(store, torch.int64)
    assert report and (UNTESTED in report.not_tested) == (store in NOT_FOLLOWED), report


@pytest.mark.parametrize("store", FOLLOWED)
def test_an_int32_offset_fails(store):
    (failure,) = check(store, torch.int32).failures
    assert failure.violation.clause == "memory.overflow"
    # 2^31 elements are 2^21 slots of 8 heads of 128.
    assert failure.message.endswith(f"max_slots={2**21} would be safe")


@pytest.mark.parametrize("store", UNGUARDED)
def test_an_int32_offset_that_cannot_be_followed_is_no_pass_until_its_limit_is_declared(store):
    assert_in_doubt(check(store, torch.int32), 2**21)
    assert check(store, torch.int32, max_slots=2**21)
    assert_in_doubt(check(store, torch.int32, max_slots=2**21 + 16), 2**21)


def assert_in_doubt(report, slots, cause="its offsets are int32"):
    assert report.verdict == "undecided", report
    (doubt,) = report.doubts
    assert cause in doubt and doubt.endswith(f"or declare max_slots={slots}")


def refusing_from(elements):
    def store(flat, at, rows):
        assert len(flat) < elements, "too large"
        flat[at] = rows

    return store


def test_a_kernel_that_refuses_a_vast_cache_is_held_to_what_it_accepts():
    assert check(refusing_from(2**31), torch.int32)
    assert check(refusing_from(2**32), torch.int64)
    (failure,) = check(refusing_from(2**32), torch.int32).failures
    assert failure.message.endswith(f"max_slots={2**21} would be safe")


def test_offsets_that_are_widened_only_past_2_to_the_32_fail():
    def store(flat, at, rows):
        flat[at if len(flat) >= 2**32 else at.int()] = rows

    assert check(store, torch.int64).verdict == "fail"


def by_pointer(flat, at, rows):
    target, source = flat.data_ptr(), rows.data_ptr()
    for index, offset in enumerate(at.tolist()):
        ctypes.memmove(target + 2 * offset, source + 2 * index, 2)


def test_native_code_is_judged_if_it_can_be_followed_and_is_otherwise_no_pass():
    def unfollowed(flat, at, rows):
        by_pointer(new := flat.flip(0).flip(0), at, rows)
        return new

    assert check(by_pointer, torch.int64)
    assert_in_doubt(check(unfollowed, torch.int64), 2**21, "it takes a pointer")
    assert check(unfollowed, torch.int64, max_slots=2**21)


def test_a_hash_of_the_slots_is_not_taken_for_an_offset():
    def store(flat, at, rows):
        noise = ((at // 1024).int() * 1664525 + 1013904223).float()
        return flipped(flat, at, rows + 0 * noise.sign().half())

    assert check(store, torch.int64)


@pytest.mark.parametrize("rounded", [lambda at: at.float(), lambda at: at / 2**20 * 2.0**20])
def test_an_offset_that_passes_through_float32_is_no_pass(rounded):
    report = check(lambda flat, at, rows: flipped(flat, rounded(at).long(), rows), torch.int64)
    assert report.verdict == "undecided" and "its offsets are float32" in str(report)
    assert "max_slots" not in str(report)  # 2^14 is fewer than can be declared


@pytest.mark.parametrize("store", [indexed, copied, in_chunks, with_a_table_of_its_own])
def test_it_is_held_to_the_size_that_it_declares(store):
    assert check(store, torch.int32, max_slots=2**21)
    assert check(store, torch.int32, max_slots=2**21 + 16).verdict == "fail"


def test_a_negative_offset_cannot_count_back_to_the_right_slot():
    assert check(indexed, torch.int32, max_slots=2**22).verdict == "fail"


def check_by_slot(store, select="*-slots", **limits):
    @ropespec.kernel(layout="thd", dtypes="float16", key="cached", padding=False, **limits)
    def kernel(x, cos, sin, k_cache, slots):
        store(k_cache, slots, turn(x, cos[:, None], sin[:, None]))

    return ropespec.check(kernel, select=select)


def by_true_division(cache, slots, rows):
    cache[(slots / cache.shape[1]).long(), slots % cache.shape[1]] = rows


def by_24_bits(cache, slots, rows):
    cache.flatten(0, 1)[slots % 2**24] = rows


@pytest.mark.parametrize("store", [by_true_division, by_24_bits])
@pytest.mark.parametrize("limits", [{}, {"head_dims": (64,)}, {"block_sizes": (256,)}])
def test_a_slot_that_keeps_only_24_bits_fails_with_one_key_head(store, limits):
    (failure,) = check_by_slot(store, **limits).failures
    assert "/many-slots/" in failure.case
    assert failure.message.endswith(f"max_slots={2**21} would be safe")
    assert check_by_slot(store, max_slots=2**24, **limits)
    assert check_by_slot(store, max_slots=2**24 + 2**10, **limits).verdict == "fail"


def by_pages_of_24_bits(cache, slots, rows):
    cache[slots // cache.shape[1] % 2**24, slots % cache.shape[1]] = rows


def by_a_shift_or_in_float32(cache, slots, rows):
    size = cache.shape[1]
    blocks = slots >> size.bit_length() - 1 if size.bit_count() == 1 else (slots / size).long()
    cache[blocks, slots % size] = rows


@pytest.mark.parametrize(
    ("store", "size"), [(by_pages_of_24_bits, 1), (by_a_shift_or_in_float32, 12)]
)
def test_a_fault_of_another_block_size_fails_if_that_is_served(store, size):
    assert check_by_slot(store)
    (failure,) = check_by_slot(store, "far-block-*").failures
    assert f"in blocks of {size}," in failure.message
    assert check_by_slot(store, "far-*", block_sizes=(16, 32))


@pytest.mark.parametrize(("most", "verdict"), [(2**24, "pass"), (2**24 + 2**10, "fail")])
def test_a_kernel_that_refuses_vast_caches_is_tried_at_the_most_that_it_accepts(most, verdict):
    def store(cache, slots, rows):
        assert cache.shape[0] * cache.shape[1] <= most
        by_24_bits(cache, slots, rows)

    assert check_by_slot(store).verdict == verdict


@pytest.mark.parametrize("cast", [torch.Tensor.float, torch.Tensor.long])
@pytest.mark.parametrize("numbers", [torch.float32, torch.float64])
def test_a_one_hot_write_is_no_pass_if_it_compares_slots_in_float32(numbers, cast):
    def store(cache, slots, rows):
        by_slot = cache.flatten(0, 1)
        hot = torch.arange(len(by_slot), dtype=numbers)[:, None] == cast(slots)
        by_slot[hot.any(1)] = rows[hot.byte().argmax(1)[hot.any(1)]]

    report = check_by_slot(store)
    if (numbers, cast) == (torch.float64, torch.Tensor.long):
        assert report, report
    else:
        assert_in_doubt(report, 2**21, "its offsets are float32")


@pytest.mark.parametrize(("bits", "verdict"), [(32, "fail"), (64, "pass")])
def test_a_copy_of_the_cache_must_keep_its_earlier_tokens(bits, verdict):
    def store(flat, at, rows):
        new, count = torch.zeros_like(flat), len(flat) % 2**bits
        new[:count] = flat[:count]
        new[at] = rows
        return new

    assert check(store, torch.int64).verdict == verdict


def test_the_limit_that_one_key_head_advises_is_safe_with_eight():
    def store(cache, slots, rows):
        at = slots.int()[:, None] * rows[0].numel() + torch.arange(rows[0].numel()).int()
        cache.view(-1)[at] = rows.flatten(1)

    (failure,) = check_by_slot(store, "many-slots").failures
    assert failure.message.endswith(f"max_slots={2**21} would be safe")
    assert check_by_slot(store, max_slots=2**21)


def numpy_copied(flat, at, rows):
    new = flat.copy()
    new[at] = rows
    return new


def numpy_put(flat, at, rows):
    np.put(flat, at, rows)


def numpy_scanned(flat, at, rows):
    assert flat.view(np.int16).max() < 0x7C00
    flat[at] = rows


def numpy_rebuilt(flat, at, rows):
    return numpy_copied(np.array(flat), at, rows)


def numpy_copied_back(flat, at, rows):
    flat[...] = numpy_copied(flat, at, rows)


def numpy_staged(flat, at, rows):
    staging = np.ones(flat.shape, flat.dtype)
    staging[at] = rows
    flat[at] = staging[at]


def numpy_peeked_and_copied(flat, at, rows):
    assert np.isfinite(flat[:: 2**14]).all()
    return numpy_copied(flat, at, rows)


def numpy_staged_in_torch(flat, at, rows):
    torch.zeros(flat.shape, dtype=torch.float16)
    flat[at] = rows


def numpy_slot_by_slot(flat, at, rows):
    for start in range(0, len(flat), 2**10):
        if start == at[0]:
            flat[at] = rows


NUMPY_FOLLOWED = [indexed, numpy_put, numpy_copied]
NUMPY_NOT_FOLLOWED = [numpy_scanned, numpy_rebuilt, numpy_copied_back, numpy_staged]
NUMPY_NOT_FOLLOWED += [numpy_peeked_and_copied, numpy_staged_in_torch, numpy_slot_by_slot]


def declared_in(xp, store, offsets, flat=True, **limits):
    """NumPy, or a namespace like it."""
    framework = xp.__name__.partition(".")[0]

    @ropespec.kernel(
        framework=framework, layout="thd", dtypes="float16", key="cached", padding=False, **limits
    )
    def kernel(x, cos, sin, k_cache, slots):
        (u, v), cos, sin = xp.split(x.astype(xp.float32), 2, -1), cos[:, None], sin[:, None]
        x = xp.concatenate([u * cos - v * sin, v * cos + u * sin], -1).astype(x.dtype)
        index = getattr(xp, offsets)
        at = slots[:, None].astype(index) * x[0].size + xp.arange(x[0].size, dtype=index)
        new = store(k_cache.reshape(-1) if flat else k_cache, at.flatten(), x.flatten())
        return None if new is None else new.reshape(k_cache.shape)

    return kernel


def check_in(xp, store, offsets, select="far-slots", **limits):
    return ropespec.check(declared_in(xp, store, offsets, **limits), select=select)


@pytest.mark.parametrize("store", NUMPY_FOLLOWED + NUMPY_NOT_FOLLOWED)
def test_wide_offsets_in_numpy_pass_and_are_tested_unless_that_would_take_gigabytes(store):
    report = check_in(np, store, "int64")
    assert report and (UNTESTED in report.not_tested) == (store in NUMPY_NOT_FOLLOWED), report


@pytest.mark.parametrize("store", NUMPY_FOLLOWED)
def test_an_int32_offset_in_numpy_fails(store):
    (failure,) = check_in(np, store, "int32").failures
    assert failure.message.endswith(f"max_slots={2**21} would be safe")
    assert check_in(np, store, "int32", max_slots=2**21)


@pytest.mark.parametrize("store", NUMPY_NOT_FOLLOWED)
def test_an_int32_offset_in_numpy_that_cannot_be_followed_is_no_pass(store):
    assert_in_doubt(check_in(np, store, "int32"), 2**21)


def listed_again(at):
    return np.array(at.tolist(), np.int32).astype(np.int64)


def made_plain(at):
    return np.asarray(at).astype(np.int32).astype(np.int64)


def filled_in(at):
    narrow = np.empty(at.shape, np.int32)
    narrow[:] = at
    return narrow.tolist()


def chosen(at):
    return np.where(at >= 0, at, 0).astype(np.int32).tolist()


@pytest.mark.parametrize("narrowed", [listed_again, made_plain, filled_in, chosen])
def test_it_is_seen_however_numpy_narrows_it(narrowed):
    def store(flat, at, rows):
        return numpy_rebuilt(flat, narrowed(at), rows)

    assert_in_doubt(check_in(np, store, "int64"), 2**21)

    def torch_store(flat, at, rows):
        return flipped(flat, torch.tensor(narrowed(at.numpy())), rows)

    assert_in_doubt(check(torch_store, torch.int64), 2**21)


@pytest.mark.parametrize(
    "scalars", [lambda rows: map(np.int32, rows), lambda rows: np.array(rows, "int32")]
)
def test_the_arithmetic_of_an_int32_scalar_is_seen(scalars):
    def store(flat, at, rows):
        new = np.array(flat)
        for row, values in zip(
            scalars((at[::64] // 64).tolist()), rows.reshape(-1, 64), strict=True
        ):
            new[int(row * 64) :][:64] = values
        return new

    assert_in_doubt(check_in(np, store, "int64"), 2**21)


def test_the_limit_that_is_advised_allows_for_an_offset_that_starts_behind_the_cache():
    def store(flat, at, rows):
        pool = np.concatenate([flat, flat])
        pool[at + len(flat)] = rows
        return pool[len(flat) :]

    assert_in_doubt(check_in(np, store, "int32"), 2**20)


def test_wide_strides_do_not_vouch_for_a_kernel_that_works_on_a_dense_copy():
    report = check_in(np, numpy_copied, "int32", select="cache-spread")
    assert report and UNTESTED in report.not_tested


@pytest.mark.parametrize("launched", [False, True])
def test_on_a_gpu_they_vouch_only_for_a_kernel_that_is_launched(launched):
    kernel = declared_in(np, numpy_copied, "int32")
    session = LocalSession([kernel_of(kernel)], RunOptions())
    findings = [
        replace(finding, ran_on="NVIDIA H100", interpretable=launched)
        for finding in ropespec.check(kernel, select="cache-spread").findings
    ]
    summary = replace(session.summaries()[0], on_gpu=True)
    assert (UNTESTED in not_tested(summary, findings)) != launched


def test_an_int32_offset_in_jax_fails_and_a_wide_one_is_not_said_to_be_tested():
    jax = pytest.importorskip("jax")

    def store(flat, at, rows):
        return flat.at[at].set(rows)

    (failure,) = check_in(jax.numpy, store, "int32").failures
    # The length of the axis must itself be an int32.
    assert failure.message.endswith(f"max_slots={2**21 - 16} would be safe")
    assert check_in(jax.numpy, store, "int32", max_slots=2**21 - 16)
    with jax.enable_x64(True):
        report = check_in(jax.numpy, store, "int64")
    assert report and UNTESTED in report.not_tested


def jax_sliced(flat, at, rows):
    import jax

    def step(token, flat):
        row = rows.reshape(-1, 1024)[token]
        return jax.lax.dynamic_update_slice(flat, row, [at[token * 1024]])

    return jax.lax.fori_loop(0, len(rows) // 1024, step, flat)


def jax_within_bounds(flat, at, rows):
    return jax_sliced(flat, at.clip(0, min(len(flat), 2**31) - 1), rows)


@pytest.mark.parametrize("store", [jax_sliced, jax_within_bounds])
def test_an_int32_offset_that_jax_does_not_object_to_is_never_a_pass(store):
    jax = pytest.importorskip("jax")
    assert_in_doubt(check_in(jax.numpy, jax.jit(store), "int32"), 2**21 - 16)
    assert check_in(jax.numpy, store, "int32", max_slots=2**21 - 16)


def test_nor_is_one_that_is_widened_too_late_in_64_bit_jax():
    jax = pytest.importorskip("jax")

    def store(flat, at, rows):
        return flat.at[at.astype("int64")].set(rows)

    with jax.enable_x64(True):
        assert_in_doubt(check_in(jax.numpy, store, "int32"), 2**21 - 16)


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["grid", "scan", "while"])
@pytest.mark.parametrize(("stride", "verdict"), [(1, "pass"), (1024, "undecided")])
def test_the_body_of_a_pallas_kernel_is_watched(loop, stride, verdict):
    jax, pl = pytest.importorskip("jax"), pytest.importorskip("jax.experimental.pallas")

    def body(slots, x, _, cache):
        def store(token, _):
            @pl.when(slots[token] >= 0)
            def _():
                slot, size = slots[token] * stride // stride, cache.shape[1]
                cache[slot // size, slot % size] = x[token]

        if loop == "grid":
            store(pl.program_id(0), None)
        else:  # with an end that is not a constant, it is a while loop
            jax.lax.fori_loop(pl.program_id(0) if loop == "while" else 0, len(x), store, None)

    @ropespec.kernel(framework="jax", layout="thd", dtypes="float32", key="cached")
    def kernel(x, cos, sin, k_cache, slots):
        (u, v), cos, sin = jax.numpy.split(x, 2, -1), cos[:, None], sin[:, None]
        x = jax.numpy.concatenate([u * cos - v * sin, v * cos + u * sin], -1)
        options = {"grid": len(x) if loop == "grid" else 1, "input_output_aliases": {2: 0}}
        shape = jax.ShapeDtypeStruct(k_cache.shape, k_cache.dtype)
        return pl.pallas_call(body, shape, interpret=True, **options)(slots, x, k_cache)

    report = ropespec.check(kernel, select="far-slots")
    assert report.verdict == verdict and "cannot be watched" not in str(report), report


def mlx_indexed(flat, at, rows):
    flat[at] = rows
    return flat


def mlx_by_block(cache, at, rows):
    by_block = cache.reshape(cache.shape[0], -1)
    by_block[at // by_block.shape[1], at % by_block.shape[1]] = rows
    return by_block


def test_mlx_has_no_axis_for_the_elements_of_a_vast_cache():
    mx = pytest.importorskip("mlx.core")
    (failure,) = check_in(mx, mlx_indexed, "int32").failures
    assert failure.message.endswith(f"max_slots={2**21 - 16} would be safe")
    assert check_in(mx, mlx_indexed, "int32", max_slots=2**21 - 16)


def test_an_int32_offset_that_mlx_does_not_object_to_is_never_a_pass():
    mx = pytest.importorskip("mlx.core")
    assert_in_doubt(check_in(mx, mlx_by_block, "int32", flat=False), 2**21 - 16)
    assert check_in(mx, mlx_by_block, "int64", flat=False)


@pytest.mark.parametrize(("primitive", "verdict"), [("Scatter", "undecided"), ("Subtract", "pass")])
def test_a_custom_kernel_hides_the_offsets_if_the_slots_reach_it(primitive, verdict, monkeypatch):
    mx = pytest.importorskip("mlx.core")
    # MLX runs none on a CPU, so one of its own primitives stands in.
    monkeypatch.setattr(watching, "_MLX_NATIVE", primitive)
    assert check_in(mx, mlx_by_block, "int64", flat=False).verdict == verdict


def test_a_device_is_really_given_a_vast_cache(monkeypatch):
    """With the CPU for a card, and so with a cache that outgrows only a float32 offset."""
    monkeypatch.setattr(Torch, "device_name", lambda *_: "NVIDIA H100")

    def store(flat, at, rows):
        return flipped(flat, at.float().long() if len(flat) > 2**25 else at, rows)

    assert UNTESTED not in check(flipped, torch.int64, max_slots=2**17).not_tested
    (failure,) = check(store, torch.int64, max_slots=2**17).failures
    assert failure.violation.clause == "memory.overflow"


@pytest.mark.gpu
def test_on_a_gpu_an_int32_offset_fails_even_beside_work_on_the_whole_cache():
    assert check(flipped, torch.int64)
    # Just past 2^31 elements a wrapped offset is in bounds, so the device stays usable.
    assert check(flipped, torch.int32, max_slots=2**21 + 2**17).verdict == "fail"


@pytest.mark.slow
def test_no_kernel_takes_a_gigabyte():
    script = f"""
import re, runpy, sys, torch
sys.path.append({str(Path(__file__).parents[1])!r})
names = runpy.run_path({__file__!r})
for store in names["FOLLOWED"] + names["NOT_FOLLOWED"]:
    assert names["check"](store, torch.int64)
for store in names["NUMPY_FOLLOWED"] + names["NUMPY_NOT_FOLLOWED"]:
    assert names["check_in"](names["np"], store, "int64")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 2**20  # in KiB
