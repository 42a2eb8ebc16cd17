"""`verify` keeps to the limits that a kernel declares, or shows by what it declines."""

import json

import pytest
import torch
import triton
import triton.language as tl
from golden.files import ropespec as command
from verify.verifying import SMALL, outcome, proof_of, reasons, rope

import ropespec

pytestmark = pytest.mark.usefixtures("no_workers")

LIMITS = {"head_dims": (12,), "max_tokens": 6, "max_batch": 2, "max_position": 9}
FLAGS = ["--head-dims", "12", "--max-tokens", "6", "--max-batch", "2", "--max-position", "9"]
PRINTED = "head_dims=(12,), max_tokens=6, max_batch=2, max_position=9"
# It is wrong past each of those limits.
LIMITED = """
import ropespec
from verify.verifying import rope

@ropespec.kernel(layout="bshd", dtypes=("float32",), contiguous=True, **{limits})
def limited(x, cos, sin, positions):
    batch, tokens, _, width = x.shape
    within = width == 12 and batch * tokens <= 6 and batch <= 2 and len(cos) <= 9
    return rope(x, cos[positions], sin[positions] * (1 if within else -1))
"""


def verified(tmp_path, limits, *flags):
    file, report = tmp_path / f"{tmp_path.name}.py", tmp_path / "out.json"
    file.write_text(LIMITED.format(limits=limits))
    done = command("verify", file, "--json", report, *flags)
    return done, json.loads(report.read_text())["kernels"][0]


@pytest.mark.parametrize(
    ("limits", "flags"),
    [(LIMITS, []), (dict.fromkeys(LIMITS, 64), FLAGS)],
    ids=["options", "flags replace them"],
)
@pytest.mark.usefixtures("at_shapes_only")
def test_limits_are_read_and_printed(tmp_path, limits, flags):
    done, entry = verified(tmp_path, limits, *flags)
    assert done.status == 0, done.out
    first, second, *_ = done.out.splitlines()
    assert "proved for all data, but only at the" in first and "length 6 at most" in first
    assert second == f"  within {PRINTED}, contiguous=True"
    assert entry["limits"] == {**LIMITS, "head_dims": [12], "contiguous": True}
    assert entry["command"].endswith(" ".join(flags))


@pytest.mark.slow
def test_an_eager_proof_for_all_sizes_keeps_to_them(tmp_path):
    done, _ = verified(tmp_path, LIMITS)
    assert "at every size up to 6 tokens and 2 sequences and 9 cache rows" in done.out


@pytest.mark.parametrize("dropped", LIMITS)
def test_each_limit_is_needed(tmp_path, dropped):
    done, _ = verified(tmp_path, {name: n for name, n in LIMITS.items() if name != dropped})
    assert done.status == 1
    assert dropped not in done.out


@triton.jit
def _in_blocks(x, out, cos, sin, positions, heads, PAIRS: tl.constexpr, MASKED: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    head, pair = tl.program_id(1) * 8 + tl.arange(0, 8)[:, None], tl.arange(0, 64)[None, :]
    entry = tl.load(positions + token) * PAIRS + pair
    c, s = tl.load(cos + entry, mask=pair < PAIRS), tl.load(sin + entry, mask=pair < PAIRS)
    at, mask = (token * heads + head) * 2 * PAIRS + pair, pair < PAIRS
    if MASKED:
        mask &= head < heads
    u, v = tl.load(x + at, mask=mask), tl.load(x + at + PAIRS, mask=mask)
    tl.store(out + at, u * c - v * s, mask=mask)
    tl.store(out + at + PAIRS, v * c + u * s, mask=mask)


def in_blocks(masked, accepts=lambda heads, width: True, **limits):
    """Unmasked, it overruns unless the heads fill whole blocks of 8."""

    def kernel(x, cos, sin, positions):
        (batch, tokens, heads, width), out = x.shape, torch.empty_like(x)
        if width > 128 or not accepts(heads, width):
            raise ropespec.Unsupported("not this shape")
        grid = batch * tokens, triton.cdiv(heads, 8)
        _in_blocks[grid](x, out, cos, sin, positions, heads, width // 2, masked)
        return out

    return ropespec.kernel(layout="bshd", dtypes=("float32",), contiguous=True, **limits)(kernel)


BLOCKS = in_blocks(True, **LIMITS)


@pytest.mark.slow
def test_a_triton_proof_states_its_limits_in_its_first_line():
    done = command("verify", "verify.test_limits:BLOCKS", "--model", SMALL)
    assert done.out.splitlines()[0] == (
        "BLOCKS: proved for all data, at every size up to 6 tokens and 2 sequences and 9 cache "
        "rows, but only with 3 heads of 12 (Triton)"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("accepts", "limits"),
    [
        (lambda heads, width: heads % 4 == 0, {"head_dims": (16,)}),
        (lambda heads, width: heads % 4 == 0, {}),
        (lambda heads, width: heads.bit_count() == 1, {}),
        (lambda heads, width: heads >= 12 and heads % 4 == 0, {}),
        (lambda heads, width: width == 128, {}),
        (lambda heads, width: width == 64, {}),
        (lambda heads, width: True, {"head_dims": (128,)}),
    ],
)
def test_what_is_declined_does_not_hide_an_overrun(accepts, limits):
    proof = proof_of(in_blocks(False, accepts, **limits))
    assert outcome(proof, "bounds").verdict == "refuted", reasons(proof)


@pytest.mark.slow
@pytest.mark.parametrize(("masked", "step"), [(True, 4), (False, 8)])
def test_a_kernel_that_is_right_wherever_it_accepts_is_proved(masked, step):
    proof = proof_of(in_blocks(masked, lambda heads, width: heads % step == 0))
    assert proof.verdict == "proved", reasons(proof)
    assert {step, 3 * step, 64} <= {each.sizes.heads for each in proof.evidence.covered}


def test_an_eager_kernel_is_strided_at_a_width_that_it_accepts():
    @ropespec.kernel(layout="bshd", dtypes=("float32",))
    def ignores_strides(x, cos, sin):
        if x.shape[-1] != 32:
            raise ropespec.Unsupported("built for heads of 32")
        return rope(x.as_strided(x.shape, torch.empty(x.shape).stride()), cos, sin)

    (found,) = outcome(proof_of(ignores_strides), "values").counterexamples
    assert found.suspect.invocation.rope.head_dim == 32
