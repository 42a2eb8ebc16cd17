"""Triton kernels get the verdict that they were written to have, at the sizes planted in them."""

import inspect
from functools import partial

import pytest
import torch
from verify import triton_kernels as kernels
from verify import triton_styles as styles
from verify import triton_traps as traps
from verify.triton_kernels import by_sequence, by_token, flat, tiled
from verify.triton_traps import LONG, trap
from verify.verifying import SMALL, outcome, proof_of, reasons, slow

import ropespec
from ropespec.proofs.kernels.claims import coverage

# Some of these put the batch or the tokens on an axis of the grid that ends here.
GRID_AXIS = 65_535


@pytest.mark.parametrize(
    "make",
    [
        flat,
        by_sequence,
        styles.blocked,
        *map(slow, [styles.serving, styles.persistent]),
        *map(slow, [by_token, tiled, kernels.tuned, kernels.among_torch_operations]),
        *map(slow, [styles.blocked_and_packed, styles.grouped, styles.by_rows]),
        slow(partial(by_token, contiguous=False)),
        slow(partial(styles.blocked, "interleaved", contiguous=False)),
        slow(partial(kernels.with_gradient, transposed=True)),
        slow(partial(trap, "none")),
    ],
)
def test_a_correct_kernel_is_proved(make):
    proof = proof_of(make(), SMALL, max_tokens=GRID_AXIS)
    assert (proof.method, proof.verdict) == ("triton", "proved"), reasons(proof)


def first_past(limit, each):
    """The fewest programs of which the last, times `each`, is past the limit."""
    return limit // each + 2


@pytest.mark.parametrize(
    ("family", "fault", "obligation", "tokens"),
    [
        (by_token, "sign", "values", 1),
        (by_token, "first-row", "values", 2),
        (by_token, "unmasked-table", "bounds", 1),
        (by_token, "last-head", "covered", 1),
        (by_token, "one-odd-length", "values", 77),
        (trap, "wrap-in-mask", "overflow", first_past(2**31 - 1, 1_000_000)),
        (trap, "late-writer", "disjoint", 1501),
        (trap, "returns-late", "covered", 1235),
        (trap, "aliased-output", "inputs", LONG),
        (flat, "next-position", "bounds", 1),
        slow(by_token, "wraps-at-4096", "values", 4097),
        slow(by_token, "two-writers", "disjoint", 2),
        slow(by_token, "short-grid", "covered", 1),
        slow(by_token, "long-branch", "values", 301),
        slow(by_token, "decode-branch", "values", 2),
        slow(by_token, "raises", "result", 101),
        slow(by_token, "scaled-after", "values", 1),
        slow(by_token, "changes-table", "inputs", 1),
        slow(trap, "wrap-then-widen", "overflow", first_past(2**31 - 1, 2**20)),
        slow(trap, "truncated-division", "values", 5002),
        slow(trap, "low-bits", "values", 1025),
        slow(trap, "masked-table", "values", 2049),
        slow(trap, "empty-loop", "covered", 1001),
        slow(trap, "writes-its-input", "disjoint", 1501),
        slow(trap, "float-scale", "values", LONG),
        slow(trap, "rounded-grid", "covered", LONG + 1),
        slow(trap, "expanded-result", "values", LONG),
        slow(trap, "stale-copy", "covered", LONG),
        slow(tiled, "one-past", "bounds", 1),
        slow(tiled, "stuck", "covered", 1),
        slow(tiled, "twice", "values", 1),
        slow(flat, "int16", "overflow", 1),
        slow(by_sequence, "last-sequence", "covered", 1),
    ],
)
def test_a_planted_fault_is_refuted_at_its_fewest_tokens(family, fault, obligation, tokens):
    proof = proof_of(family(fault), SMALL)
    found = outcome(proof, obligation)
    assert found.verdict == "refuted", reasons(proof)
    suspect = found.counterexamples[0].suspect
    assert (
        suspect.sizes["S"] * (1 if suspect.invocation.signature.packed else suspect.sizes["B"])
        == tokens
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "obligation"),
    [
        (partial(by_token, "assumes-dense", contiguous=False), "values"),
        (partial(tiled, "first-offset"), "values"),
        (partial(flat, "in-place"), "disjoint"),
        (partial(by_sequence, "global"), "values"),
        (partial(trap, "reads-its-output"), "disjoint"),
        (partial(kernels.with_gradient, transposed=False), "gradient"),
        (traps.triton_when_long, "values"),
        (traps.one_bad_config, "covered"),
        (kernels.tuned, "grid"),
        (partial(by_token, "false-hint"), "hints"),
        (partial(trap, "chosen-pointer"), "covered"),
    ],
)
def test_a_planted_fault_is_refuted(make, obligation):
    proof = proof_of(make(), SMALL)
    assert outcome(proof, obligation).verdict == "refuted", reasons(proof)
    if obligation != "covered":
        assert outcome(proof, "covered").verdict != "refuted"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (partial(by_token, "clamp"), "arith.minnumf"),
        (partial(by_token, "branch-on-data"), "arith.cmpf"),
        (partial(by_token, "through-integers"), "arith.fptosi"),
        (partial(by_token, "reads-data"), "reaches Python"),
        (partial(trap, "hint-on-a-branch"), "tt.divisibility"),
        (partial(trap, "through-floats"), "arith.fptosi"),
        (partial(trap, "carried-sign"), "a loop leaves behind"),
        (partial(trap, "atomic"), "tt.atomic_rmw"),
        (traps.triton_on_a_gpu, "device = cuda"),
        slow(traps.wrong_fallback, "device = cpu"),
        (traps.by_target, "tl.target_info"),
        slow(partial(by_token, "undefined-lanes"), "an undefined value"),
        slow(partial(by_token, "every-size-apart"), "ranges of sizes"),
        slow(partial(trap, "unsigned"), "read as unsigned"),
        slow(traps.specialised, "no replay confirms"),
    ],
)
def test_a_fault_that_cannot_be_shown_is_unknown(make, words):
    proof = proof_of(make(), SMALL)
    assert proof.verdict == "unknown"
    assert words in reasons(proof)


def test_an_overflow_has_its_line_and_is_proved_absent_up_to_its_safe_size():
    kernel = trap("wrap-in-mask")
    (found,) = outcome(proof_of(kernel, SMALL), "overflow").counterexamples
    source = inspect.getsource(traps).splitlines()
    line = next(n for n, text in enumerate(source, 1) if "tl.program_id(0) * 1_000_000" in text)
    assert found.suspect.line == f"triton_traps.py, line {line}"
    assert found.safe == {"tokens": found.suspect.sizes["S"] - 1}
    assert proof_of(kernel, SMALL, max_tokens=found.safe["tokens"]).verdict == "proved"


@pytest.mark.slow
@pytest.mark.parametrize(
    "question",
    [
        lambda x: torch.is_inference_mode_enabled(),
        lambda x: torch.is_autocast_enabled(),
        lambda x: torch.compiler.is_compiling(),
        lambda x: x.requires_grad,
        lambda x: x.device.index == 3,
        lambda x: torch.cuda.get_device_capability(x.device)[0] < 8,
    ],
)
def test_a_wrapper_is_proved_for_each_answer(question):
    right, wrong = (proof_of(traps.asking(question, fault), SMALL) for fault in ("", "sign"))
    assert right.verdict == "proved", reasons(right)
    assert [call.partition(":")[0] for call in right.evidence.declined] == [
        "every call, device = cpu"
    ]
    assert wrong.verdict != "proved"
    assert {suspect.obligation for suspect in wrong.evidence.suspects} == {"values"}


def test_declined_sizes_are_listed_and_not_claimed():
    def short_only(x, cos, sin):
        if x.shape[1] > 300:
            raise ropespec.Unsupported("too long")
        return kernels.launch_by_token(x, cos, sin, "long-branch")

    proof = proof_of(kernels.declare(short_only), SMALL)
    assert proof.verdict == "proved"
    assert all("S > 300: too long" in call for call in proof.evidence.declined)
    assert coverage(proof)[0].endswith("but for what is declined")
