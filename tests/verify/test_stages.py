"""Fused kernels in eager code: correct ones are proved, and their faulty twins never are."""

import runpy
from fractions import Fraction

import pytest
import shell
import torch
from fused.kernels import declared
from fused.test_verdicts import E4M3, KERNELS, NORM
from verify.verifying import outcome, proof_of, reasons, slow

from ropespec.proofs.kernels import NotUnderstood, report
from ropespec.proofs.kernels.functions import alike, clamp, power, reciprocal, root, unsaturated
from ropespec.proofs.kernels.polynomial import exact, unknown
from ropespec.proofs.kernels.results import KernelLabel
from ropespec.verification.invocations import invocations_for
from ropespec.verification.replay import ReplayHarness

EVERY = NORM + " v k_cache v_cache slots k_scale v_scale"
OWN = {"every": (EVERY, {"cache_dtype": E4M3, "layout": "thd", "partial": False})}


def kernel(name, mistake=None, **changes):
    parameters, options = (KERNELS | OWN)[name]
    narrow = {"dtypes": ("float32",), "head_dims": (16 if name == "split" else 8,)}
    return declared(parameters, mistake, **options | narrow | {"backward": False} | changes)


@pytest.fixture
def two_calls(monkeypatch):
    """That with the second eps and block size, and the last, whose cache is strided."""

    def fewer(*arguments):
        calls, unsized = invocations_for(*arguments)
        return [*(one for one in calls if ("eps", 1e-3) in one.numbers), calls[-1]], unsized

    monkeypatch.setattr("ropespec.verification.prover.invocations_for", fewer)


@pytest.mark.parametrize(
    "name",
    [
        slow("every"),
        *map(slow, ("rms-narrow", "offset-after", "all-heads", "q-alone", "paged", "functional")),
        *map(slow, ("in-place", "split", "key-alone", "mla", "two-pools", "fp8", "unscaled")),
        *map(slow, ("qkv-in-place", "qkv", "qkv-apart")),
    ],
)
def test_a_correct_kernel_is_proved(name):
    plain = {"style": None} if name == "in-place" else {}
    proof = proof_of(kernel(name, **plain))
    assert proof.verdict == "proved", reasons(proof)
    assert not proof.evidence.only_listed_slots


@pytest.mark.usefixtures("two_calls")
def test_the_twin_with_no_mistake_is_proved():
    proof = proof_of(kernel("every"))
    assert proof.verdict == "proved", reasons(proof)


@pytest.mark.usefixtures("two_calls")
@pytest.mark.parametrize(
    ("mistake", "name"),
    [
        ("eps-outside", "every"),
        ("padding-wraps", "every"),
        *(
            slow(mistake, "every")
            for mistake in (
                *("fixed-eps", "other-order", "other-offset", "other-axes", "q-weight-for-k"),
                *("k-scale-for-v", "times-scale", "ends-at-240", "v-rotated", "raw-key", "no-v"),
                *("padding-to-slot-0", "slot-0-is-padding", "stops-at-padding", "masked-entry"),
                *("contiguous-cache", "first-live-token-skipped"),
            )
        ),
        slow("first-heads-weight", "all-heads"),
        slow("rotary-first", "mla"),
        slow("v-reversed", "qkv"),
    ],
)
def test_a_mistake_is_refuted(mistake, name):
    proof = proof_of(kernel(name, mistake))
    assert outcome(proof, "values").verdict == "refuted", reasons(proof)


@pytest.mark.slow
def test_a_mean_over_the_rotated_channels_alone_is_refuted():
    proof = proof_of(kernel("rms", "rotated-mean", head_dims=None))
    (found,) = outcome(proof, "values").counterexamples
    assert "takes the rsqrt of 1/6*" in found.suspect.what and "be 1/10*" in found.suspect.what


@pytest.mark.parametrize(
    "mistake", ["no-eps", "eps-as-floor", "other-mean", "nan-past-range", "truncated-codes"]
)
def test_what_may_be_undefined_or_is_not_followed_is_unknown(mistake, monkeypatch):
    monkeypatch.setattr(ReplayHarness, "disagreement", lambda *_: None)
    assert proof_of(kernel("every", mistake)).verdict == "unknown"


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("layer", {}, "a layer norm"),
        ("per-token", {}, "scales that it computes"),
        ("cp", {}, "context parallelism"),
        ("weightless", {}, "a table that it computes"),
        ("rms", {"backward": True}, "gradients through its norm"),
    ],
)
def test_other_stages_are_not_attempted(name, changes, reason):
    proof = proof_of(kernel(name, **changes))
    assert proof.verdict == "unknown" and reason in reasons(proof)


@pytest.mark.usefixtures("two_calls")
def test_a_cast_with_no_clamp_is_never_proved(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "clamp", lambda x, *_: x)
    monkeypatch.setattr(ReplayHarness, "disagreement", lambda *_: None)
    proof = proof_of(kernel("unscaled"))
    assert proof.verdict != "proved" and "unsaturated" in repr(proof.obligations)


@pytest.mark.slow
def test_the_example_is_proved_and_its_citation_says_for_what():
    proof = proof_of(runpy.run_path(shell.ROOT / "examples/fused_eager.py")["fused"])
    assert proof.verdict == "proved"
    verification = report.Verification(KernelLabel("fused", "", {}, None), "", proof, None)
    cited = repr(report.citation(verification))
    for words in ("only these shapes", "4 blocks of 12, eps = 0.001", "up to 4 tokens any of them"):
        assert words in cited
    assert {"qk-norm.rms", "cache.kept", "quantised"} <= {c.id for c in verification.clauses}


X, Y, SCALE = map(unknown, ("x[0]", "x[1]", "k_scale[0]"))
SQUARES = X * X + Y * Y


def test_ways_of_writing_one_function_agree():
    assert reciprocal(root(SQUARES + 1) * SCALE) == power(SQUARES + 1, -0.5) * reciprocal(SCALE)
    assert reciprocal(reciprocal(SCALE)) == SCALE
    assert clamp(clamp(clamp(X, low=-500), high=448), -448, 500) == clamp(X, -448, 448)
    assert unsaturated(clamp(X, -240, 240), 448) == clamp(X, -240, 240)
    assert unsaturated(clamp(X, -449, 448), 448) != clamp(X, -449, 448)


@pytest.mark.parametrize("term", [X, SQUARES, root(SQUARES), X * Y + 1, 1 - X * X, SCALE - 1])
def test_nothing_is_divided_by_what_may_be_zero(term):
    with pytest.raises(NotUnderstood):
        reciprocal(term)


@pytest.mark.parametrize("term", [X, SQUARES - 1, X * Y + 1, X * SCALE])
def test_no_root_is_taken_of_what_may_be_negative(term):
    with pytest.raises(NotUnderstood):
        root(term)


def test_only_constants_under_a_root_may_be_rounded():
    third = exact(torch.tensor(1 / 3).item())
    rounded, right = root(SQUARES * third), root(SQUARES * Fraction(1, 3))
    assert alike(rounded * X, right * X)
    assert not alike(root(SQUARES * exact(0.33333)), right)
    assert not alike(right * third, right * Fraction(1, 3))
    assert not alike(right * X + (rounded - right) * 10**9, right * X)
