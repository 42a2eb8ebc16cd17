import math

import pytest

from ropespec import Axial, Dynamic, Linear, Llama3, LongRope, MRope, Ntk, Rope, XPos


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Rope(7), "head_dim must be even"),
        (lambda: Rope(8, rotary_dim=5), "rotary_dim must be even"),
        (lambda: Rope(8, rotary_dim=10), "rotary_dim must be from 2 to 8"),
        (lambda: Rope(0), "head_dim must be from"),
        (lambda: Rope(True), "head_dim must be an integer"),
        (lambda: Rope(8, "1e4"), "base must be a number"),
        (lambda: Rope(8, 1), "base must be above 1"),
        (lambda: Rope(8, math.nan), "base must be from"),
        (lambda: Rope(8, 10**400), "base must be from"),
        (lambda: Rope(8, pairing="interleave"), "did you mean 'interleaved'"),
        (lambda: Rope(8, scaling={"rope_type": "linear"}), "from_config reads a dict"),
        (lambda: Rope(8, scaling=Linear(0)), "factor must be from"),
        (lambda: Rope(2, scaling=Ntk(2)), "undefined for a rotated width of 2"),
        (lambda: Rope(8, scaling=Dynamic(2)), "needs max_position_embeddings"),
        (lambda: Rope(8, scaling=Llama3(8, 64, 4, 1)), "high_freq_factor must be from 4"),
        (lambda: Rope(8, scaling=LongRope([1] * 3, [1] * 4, 64, 2)), "short_factor has 3 entries"),
        (lambda: Rope(8, axes=MRope((1, 1, 1))), "must add up to 4"),
        (lambda: Rope(8, axes=Axial((3, 5))), "must be even"),
        (lambda: Rope(8, xpos=XPos(), scaling=Linear(2)), "without a scaling"),
        (lambda: Rope(8, output="deinterleaved"), "needs the interleaved pairing"),
    ],
)
def test_bad_parameters_are_refused_by_name(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


def test_engines_recover_the_rotated_width_from_the_fraction():
    for head in range(2, 200, 2):
        for rotated in range(2, head + 1, 6):
            assert (
                int(head * Rope(head, rotary_dim=rotated).to_config()["partial_rotary_factor"])
                == rotated
            )
