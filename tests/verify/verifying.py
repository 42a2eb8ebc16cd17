"""What the tests of `ropespec verify` share."""

from pathlib import Path

import pytest
from recipes import over_heads, turn

import ropespec
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.targets import kernel_of
from ropespec.verification.prover import Prover

# 3 heads of 12: quick to prove, and neither size is a power of two.
SMALL = str(Path(__file__).with_name("small.json"))


def proof_of(kernel, model=None, **options):
    return Prover([kernel_of(kernel)], RunOptions(model, **options)).prove(0)


def outcome(proof, obligation):
    return next(each for each in proof.obligations if each.name == obligation)


def reasons(proof):
    return " ".join(each.reason for each in proof.obligations)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def declared(group, expectation=None, **options):
    """Declares an eager kernel, and lists it in a group with what is expected of it."""

    def declare(function):
        kernel = ropespec.kernel(**{"layout": "bshd", "dtypes": ("float32",), **options})(function)
        group[function.__name__] = (kernel, expectation)
        return kernel

    return declare


def rope(x, cos, sin, **options):
    return turn(x, over_heads(cos, "bshd"), over_heads(sin, "bshd"), **options)
