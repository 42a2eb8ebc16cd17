"""The three fused examples pass, and the backends see the faults that are planted in them."""

import runpy

import pytest
from shell import ROOT

import ropespec
from ropespec.conformance.backends.cuda import nvcc

SLOT = "slot = tl.load(slots_ptr + token)"
DENSE = ('precision="fp32"', 'precision="fp32", contiguous=("k_cache", "v_cache")')
slow = pytest.mark.slow


def example(backend, folder, *edits):
    if backend == "triton":
        pytest.importorskip("triton")
    if backend == "cuda":
        try:
            nvcc.find_nvcc()
        except ValueError as missing:
            pytest.skip(str(missing))
    sources = {path.name: path.read_text() for path in ROOT.glob("examples/fused*.*")}
    for old, new in edits:
        assert any(old in source for source in sources.values())
        sources = {name: source.replace(old, new) for name, source in sources.items()}
    for name, source in sources.items():
        (folder / name).write_text(source)
    return runpy.run_path(str(folder / f"fused_{backend}.py"))["fused"]


@pytest.fixture(autouse=True)
def builds(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ROPESPEC_CACHE", str(tmp_path_factory.getbasetemp() / "builds"))


@slow
@pytest.mark.parametrize("backend", ["eager", "triton", "cuda"])
def test_each_passes(backend, tmp_path):
    report = ropespec.check(example(backend, tmp_path))
    assert report and not report.counts["unsupported"], report


@pytest.mark.parametrize("backend", ["eager", "triton"])
def test_each_passes_with_a_vast_cache(backend, tmp_path):
    for select in ("*-slots", "far-block-*"):
        assert ropespec.check(example(backend, tmp_path), select=select).counts["pass"] == 2


def test_an_int32_slot_wraps_in_a_vast_cache_unless_its_size_is_declared(tmp_path):
    narrow = SLOT, f"{SLOT}.to(tl.int32)"
    (failure,) = ropespec.check(example("triton", tmp_path, narrow), select="cache-spread").failures
    assert failure.violation.clause == "memory.overflow"
    (failure,) = ropespec.check(
        example("triton", tmp_path, narrow, DENSE), select="far-slots"
    ).failures
    # 2^31 elements are 2^21 slots of 8 heads of 128.
    assert failure.message.endswith(f"max_slots={2**21} would be safe")
    limit = DENSE[0], f"{DENSE[0]}, max_slots=2**21"
    assert ropespec.check(example("triton", tmp_path, narrow, limit), select="far-slots")


@pytest.mark.parametrize(
    ("dtype", "verdict"),
    [
        ("int32", "fail"),
        ("int64", "pass"),
        ("int32 if k_cache.numel() < 2**31 else torch.int64", "pass"),
        ("int32 if k_cache.numel() < 2**32 else torch.int64", "fail"),
    ],
)
def test_offsets_that_a_wrapper_computes_are_judged(dtype, verdict, tmp_path):
    given = "        slots,\n", f"        slots.to(torch.{dtype}) * k_cache.stride(1),\n"
    used = SLOT, f"{SLOT}.to(tl.int64) // cache_strides[0][1]"
    report = ropespec.check(example("triton", tmp_path, given, used, DENSE), select="far-slots")
    assert report.verdict == verdict, report
    assert (f"max_slots={2**21}" in str(report)) == (verdict == "fail")


DIVIDED = "block, entry = slot // block_size,", "block, entry = (slot / block_size).to(tl.int64),"
# This has the kernel run from its PTX.
ASSEMBLY = (
    SLOT,
    'slot = tl.inline_asm_elementwise("mov.b64 $0, $1;", "=l,l", [tl.load(slots_ptr + token)], '
    "tl.int64, True, 1)",
)


@pytest.mark.parametrize(
    ("backend", "edits"),
    [
        ("triton", [DIVIDED]),
        pytest.param("triton", [DIVIDED, ASSEMBLY], marks=slow),
        pytest.param("cuda", [("slot / block_size", "slot * (1.0f / block_size)")], marks=slow),
    ],
)
def test_a_launch_that_divides_a_slot_in_float32_fails(backend, edits, tmp_path):
    (failure,) = ropespec.check(example(backend, tmp_path, *edits), select="*-slots").failures
    assert failure.message.endswith(f"max_slots={2**21} would be safe")
    assert ropespec.check(example(backend, tmp_path, *edits[1:]), select="*-slots")


def first(line):
    """The edit that makes it the first of the Triton example's wrapper."""
    start = "    tokens, heads, head_dim = q.shape\n    out = torch.empty(q.shape"
    return start, f"    {line}\n{start}"


@pytest.mark.parametrize(
    "guard", ["assert k_cache.numel() < {}", "torch._check(k_cache.numel() < {})"]
)
def test_a_launcher_that_refuses_a_vast_cache_is_held_to_what_it_accepts(guard, tmp_path):
    def verdict(most_elements):
        edits = first(guard.format(most_elements)), (SLOT, f"{SLOT}.to(tl.int32)"), DENSE
        return ropespec.check(example("triton", tmp_path, *edits), select="far-slots").verdict

    assert (verdict(2**31), verdict(2**32)) == ("pass", "fail")


def test_a_wrapper_may_make_a_table_of_all_the_blocks(tmp_path):
    table, size = "torch.arange(len(k_cache)).int()", "k_cache.shape[1]"
    edit = first(f"slots = {table}[slots // {size}].long() * {size} + slots % {size}")
    assert ropespec.check(example("triton", tmp_path, edit), select="far-block-*")


@pytest.mark.parametrize(
    "line",
    [
        "torch.tensor(k_cache.numel(), dtype=torch.int32)",
        "import numpy; numpy.int32(k_cache.numel())",
    ],
)
def test_a_wrapper_whose_own_count_overflows_has_not_refused(line, tmp_path):
    report = ropespec.check(example("triton", tmp_path, first(line)), select="far-slots")
    assert report.verdict == "fail", report


@slow
@pytest.mark.parametrize(
    ("backend", "edit", "select", "clause"),
    [
        ("triton", (" & (slot >= 0)", ""), "padding-some", "memory.bounds"),
        ("cuda", ("if (slot < 0) return;", ""), "padding-some", "memory.bounds"),
        (
            "cuda",
            ("return block * of[0]", "return int(block) * int(of[0])"),
            "far-slots",
            "memory.overflow",
        ),
    ],
)
def test_a_planted_fault_is_seen(backend, edit, select, clause, tmp_path):
    (failure,) = ropespec.check(example(backend, tmp_path, edit), select=select).failures
    assert failure.violation.clause == clause
