"""Kernels that compute their own table: each pair gets its own position times its own frequency."""

from fractions import Fraction

import pytest
import torch
from verify.verifying import outcome, proof_of, reasons, slow

import ropespec
from ropespec.proofs.kernels.claims import assumptions, coverage
from ropespec.proofs.kernels.frequencies import constants, deviation
from ropespec.proofs.kernels.polynomial import unknown, wave
from ropespec.spec.rotation import N, omega

CLAIMS = {"layout": "bshd", "dtypes": ("float32",), "contiguous": True, "head_dims": (8,)}


def rotating(frequencies=lambda ladder: ladder, places=lambda positions: positions, **claims):
    @ropespec.kernel(**CLAIMS | claims)
    def kernel(x, positions, rope):
        ladder = rope.base ** -(torch.arange(0, rope.rotary_dim, 2) / rope.rotary_dim)
        angles = places(positions)[..., None, None].float() * frequencies(ladder)
        (a, b), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    return kernel


def test_a_correct_kernel_is_proved_and_the_report_says_for_what():
    proof = proof_of(rotating(max_position=5000))
    assert proof.verdict == "proved", reasons(proof)
    assert 0 < proof.evidence.deviation < 2**-21
    assert all("at base " in line for line in coverage(proof)[1:-1])
    assert coverage(proof)[-1].endswith("below 5,000")
    assert "opaque functions" in " ".join(assumptions(proof))


FAULTS = {
    "the next pair's frequency": {"frequencies": lambda ladder: ladder.roll(1)},
    "frequencies in bfloat16": {"frequencies": lambda ladder: ladder.bfloat16().float()},
    "the other way": {"frequencies": lambda ladder: -ladder},
    "positions from 1": {"places": lambda positions: positions + 1},
    "the first row's positions": {"places": lambda positions: positions[:1]},
}


@pytest.mark.parametrize("name", [*list(FAULTS)[:1], *map(slow, list(FAULTS)[1:])])
def test_a_planted_fault_is_refuted(name):
    assert outcome(proof_of(rotating(**FAULTS[name])), "values").verdict == "refuted"


def test_the_constants_are_those_of_the_scaling():
    found = constants(ropespec.Rope(8, 16.0, scaling=ropespec.Linear(4)), 1)
    assert (found[omega].constant, found[N].constant) == (Fraction(1, 8), 1)


def test_only_rounded_constants_may_differ():
    x, p, near = unknown("x"), unknown("p"), 1 + Fraction(1, 2**20)
    wanted = x * wave("cos", p * Fraction(1, 3))
    assert deviation(x * wave("cos", p * (near / 3)), wanted) == pytest.approx(2**-20)
    assert deviation(wanted * near, wanted) is None
    assert deviation(x * wave("cos", p * Fraction(1, 3) + (near - 1)), wanted) is None
    assert deviation(x * wave("sin", p * Fraction(1, 3)), wanted) is None
    assert deviation(x * wave("cos", unknown("q") * Fraction(1, 3)), wanted) is None
