"""`assert_conforms` screens with floors. Its verdict must be that of the whole budget."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from recipes import rotate

import ropespec
from ropespec import Dynamic, MRope, Rope, XPos, Yarn
from ropespec.conformance.judge import Comparison
from ropespec.oracle.angles import Angles
from ropespec.oracle.references import Output
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.rounding import stored
from ropespec.spec.precision import FORMATS, PROFILES

ROPES = [
    Rope(8),
    Rope(9, pairing="interleaved", rotary_dim=6, window="trailing", output="deinterleaved"),
    Rope(8, direction="reverse", scaling=Yarn(4, 512)),
    Rope(8, max_position_embeddings=64, scaling=Dynamic(2)),
    Rope(8, axes=MRope((1, 2, 1))),
    Rope(8, xpos=XPos(scale_base=1e6)),
]


@pytest.mark.filterwarnings("ignore:at least")
@settings(max_examples=300)
@given(
    st.sampled_from(ROPES),
    st.sampled_from(list(FORMATS.values())),
    st.sampled_from(list(PROFILES.values())),
    st.sampled_from([2, 300, 2**20]),
    st.sampled_from([1, 2.0**-15]),
    st.sampled_from([0.3, 0.8, 0.97, 1.03, 1.3, 3]),
    st.integers(0, 2**32),
)
def test_the_verdict_is_the_budgets(rope, format, profile, reach, scale, share, seed):
    random = np.random.default_rng(seed)
    x = stored(random.normal(size=(2, 2, 3, rope.head_dim)) * scale, format)
    positions = random.integers(reach, size=(3, 2, 3) if rope.axes else (2, 3)).astype(float)
    reference = Rotated(Angles.at(rope, positions), x.astype(float), format)
    result, at = reference.value.copy(), tuple(random.integers(x.shape))
    result[at] += share * (reference.bounds(profile).budget[at] or scale)
    result = stored(result, format)

    whole = Comparison(Output("actual", "bhsd", reference, positions), result, profile)
    with nullcontext() if whole.conforms else pytest.raises(AssertionError) as failure:
        ropespec.assert_conforms(result, x, positions, rope, precision=profile.name)
    assert whole.conforms or str(list(whole.violation().element.index)) in str(failure.value)


@pytest.mark.filterwarnings("ignore:at least")
@pytest.mark.parametrize("share", [-1.05, -0.9, 0.9, 1.05])
@pytest.mark.parametrize("scale", [2.0**-400, 1, 2.0**400])
def test_a_stretched_pair_is_held_to_its_norm_where_the_phase_is_lost(share, scale):
    rope, format, profile = Rope(2), FORMATS["float64"], PROFILES["storage"]
    positions = np.array([[2.0**23 + 1]])
    for x in np.random.default_rng(0).normal(size=(20, 1, 1, 1, 2)) * scale:
        reference = Rotated(Angles.at(rope, positions), x, format)
        allowed = reference.bounds(profile).norm_budget / np.linalg.norm(x)
        result = reference.value * (1 + share * allowed)
        with nullcontext() if abs(share) < 1 else pytest.raises(AssertionError, match="norm"):
            ropespec.assert_conforms(result, x, positions, rope)


@pytest.mark.parametrize("wrong", [float("nan"), float("inf"), 9.0])
@pytest.mark.parametrize("shape", [(700, 5, 1), (1, 700, 1), (2, 3, 700)])
def test_one_wrong_element_in_the_last_block_is_found(shape, wrong):
    rope, x = Rope(64), torch.rand(*shape, 64, generator=torch.Generator().manual_seed(0))
    positions = torch.arange(shape[0] * shape[2]).view(shape[0], -1)
    result = rotate(x, positions, rope.to_config())
    ropespec.assert_conforms(result, x, positions, rope)
    result[-1, -1, -1, -1] = wrong
    with pytest.raises(AssertionError, match=", ".join(str(n - 1) for n in x.shape)):
        ropespec.assert_conforms(result, x, positions, rope)


def test_an_infinite_input_does_not_make_every_result_right():
    rope, x, positions = Rope(64), torch.ones(1, 4, 1024, 64), torch.arange(1024)
    result = rotate(x, positions[None], rope.to_config())
    x[0, -1, 5, 0] = float("inf")
    with pytest.raises(ValueError, match="not finite"):
        ropespec.assert_conforms(result, x, positions, rope)


def test_judging_needs_far_less_memory_than_its_arguments():
    rope, x, positions = Rope(128), torch.ones(1, 32, 2048, 128), torch.arange(2048)
    result = rotate(x, positions[None], rope.to_config())
    tracemalloc.start()
    ropespec.assert_conforms(result, x, positions, rope)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 2
