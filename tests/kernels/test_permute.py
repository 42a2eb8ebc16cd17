"""A converter must move biases and norm weights with the rows of the projections."""

import pytest
import torch

import ropespec


def to_halves(weight, heads):
    return weight.unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)


def converter(forgets=()):
    @ropespec.kernel(pairing="interleaved", dtypes=("float32",))
    def convert(wq, wk, bq, bk, q_weight, k_weight, heads, kv_heads):
        given = {"wq": wq, "wk": wk, "bq": bq, "bk": bk, "qn": q_weight, "kn": k_weight}
        counts = heads, kv_heads, heads, kv_heads, 1, 1
        return [
            weight if name in forgets else to_halves(weight, count)
            for (name, weight), count in zip(given.items(), counts, strict=True)
        ]

    return convert


def test_a_whole_conversion_passes():
    assert ropespec.check(converter()).verdict == "pass"


@pytest.mark.parametrize(("forgets", "cause"), [("bq bk", "bias"), ("qn kn", "norm")])
def test_what_is_forgotten_is_named(forgets, cause):
    report = ropespec.check(converter(forgets.split()), select="heads-6-3")
    assert [d.id for d in report.diagnoses] == [f"gqa-weight-permutation.{cause}-unchanged"]


@pytest.mark.parametrize("forgets", ["bk", "kn"])
def test_the_keys_count_too(forgets):
    assert ropespec.check(converter([forgets]), select="heads-6-3").verdict == "fail"


def test_a_bias_is_given_as_a_model_stores_it():
    shapes = set()

    @ropespec.kernel(dtypes=("float32",))
    def convert(wq, wk, bq, bk):
        shapes.add((bq.shape, bk.shape))
        return wq, wk, bq, bk

    ropespec.check(convert, select="d128/heads-6-3")
    assert shapes == {(torch.Size([768]), torch.Size([384]))}
