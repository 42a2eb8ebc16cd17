import inspect

import pytest
from recipes import rotate

import ropespec


def correct(x, positions, config, verbose=False):
    """Its own words."""
    return rotate(x, positions, config)


def test_a_function_stays_as_it_was():
    declared = ropespec.kernel(lambda x, cos, sin, gain=2: x * gain)
    assert declared(3, None, None, gain=5) == 15
    declared = ropespec.kernel(correct)
    assert (inspect.signature(declared), declared.__doc__) == (
        inspect.signature(correct),
        "Its own words.",
    )


def test_one_function_can_be_declared_in_two_ways():
    right, wrong = (ropespec.kernel(pairing=p)(correct) for p in ("half", "interleaved"))
    assert [ropespec.check(k, select="d6/prefill").verdict for k in (right, wrong)] == [
        "pass",
        "fail",
    ]


def test_a_kernel_for_one_model_gets_only_its_parameters():
    @ropespec.kernel(model="llama-2-7b")
    def kernel(x, positions, config):
        return rotate(x, positions, {"rotary_dim": 128, "rope_theta": 1e4, "rope_scaling": None})

    assert ropespec.check(kernel, select="float32")
    assert not ropespec.check(kernel, select="prefill", model="llama-3-8b")


def test_a_model_is_run_whatever_the_kernel_claims():
    @ropespec.kernel
    def kernel(x, positions, config):
        return rotate(x, positions, {**config, "rope_scaling": None})

    report = ropespec.check(kernel, select="edges/*/float32", model="gemma-3-4b")
    assert report.verdict == "fail"
    assert "the model uses linear, which the kernel does not claim" in report.notes


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda x, postions, rope: x, {}, "unknown parameter 'postions': did you mean 'positions'"),
        (lambda x, position_ids, rope: x, {}, "did you mean 'positions'"),
        (lambda x, cos: x, {}, "cos and sin come together"),
        (lambda q, cos, sin: q, {}, "must be named x, or q and k"),
        (lambda x, positions: x, {}, "must take `rope` or `config`"),
        (lambda x, rope: x, {}, "must take one of positions"),
        (lambda x, cu_seqlens, rope: x, {}, 'cu_seqlens needs layout="thd"'),
        (lambda x, cos_sin, angles: x, {}, "take one table only"),
        (lambda x, /, cos, sin: x, {}, "positional-only"),
        (correct, {"atol": 1e-3}, "there is no atol"),
        (correct, {"layuot": "bshd"}, "did you mean 'layout'"),
        (correct, {"dtypes": ["int8"]}, "unknown dtype 'int8'"),
        (correct, {"scalings": ["yarm"]}, "did you mean 'yarn'"),
        (correct, {"partial": "yes"}, "partial must be true or false"),
        (correct, {"xpos": True}, "must take both"),
        (correct, {"device": "abacus"}, "unknown device"),
    ],
)
def test_bad_declarations_are_refused_by_name(function, options, cause):
    with pytest.raises(ValueError, match=cause):
        ropespec.kernel(**options)(function)
