"""The oracle against mpmath, and against values published elsewhere."""

from dataclasses import replace

import exact
import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ropespec
from ropespec import AlternatingAxes, Axial, MRope, Rope, XPos, Yarn
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.cases.settings import SETTINGS
from ropespec.oracle.rounding import stored
from ropespec.oracle.suite.selection import custom_case
from ropespec.oracle.vector import vector_of
from ropespec.spec.call.signature import Signature
from ropespec.spec.precision import FORMATS
from ropespec.spec.scalings.base import DIALECTS

EXTREMES = [0, 1, -1, 257, 2**24 + 1, 2**31, -(2**31), 2**31 - 1, 1_234_567_891, -987_654_321]


@mpmath.workdps(60)
def worst_error(rope, positions, role="query"):
    positions = np.asarray(positions)
    cos, sin = ropespec.table(rope, positions, role=role)
    config, length, pairs = rope.to_config(), int(positions.max()) + 1, rope.rotary_dim // 2
    return max(
        abs(mpmath.mpf(float(ours[token, pair])) - theirs)
        for token, position in enumerate(positions.T)
        for pair in sorted({*range(0, pairs, 1 + pairs // 16), pairs - 1})
        for ours, theirs in zip(
            (cos, sin), exact.entry(config, pair, position, length, role), strict=True
        )
    )


def test_the_worked_example():
    x = np.array([[1, 0, 1, 0], [0, 1, 1, 0], [1, 1, 0, 1], [1, 0, 0, 1]])
    expected = [
        [1, 0, 1, 0],
        [-0.8415, 0.5403, 0.99995, 0.01000],
        [-1.3254, 0.4932, -0.0200, 0.9998],
        [-0.9900, 0.1411, -0.0300, 0.99955],
    ]
    result = ropespec.rotate(x[None, None], np.arange(4), Rope(4, 10000, "interleaved"))
    np.testing.assert_allclose(result[0, 0], expected, atol=5e-5, rtol=0)


@settings(max_examples=40)
@given(
    pairs=st.integers(1, 128),
    base=st.floats(1.5, 1e9),
    positions=st.lists(st.integers(-(2**31), 2**31), min_size=1, max_size=3),
)
def test_plain_tables_are_within_1e15_at_any_position(pairs, base, positions):
    assert worst_error(Rope(2 * pairs, base), positions) < 1.2e-16


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda s: f"{s.rope.scaling.rope_type}-{s.name}")
def test_every_scaling_in_every_dialect(setting):
    rope = setting.rope
    assert worst_error(rope, EXTREMES) < 1e-15
    switch = rope.scaling.switch_length(rope)
    for dialect in DIALECTS if rope.scaling.dialects else ():
        for last in (switch - 2, switch - 1, switch, switch + 1) if switch else (99_999,):
            assert worst_error(replace(rope, dialect=dialect), [last]) < 1e-15, dialect


@pytest.mark.parametrize("dialect", ["transformers", "ggml", "yarn-paper"])
@pytest.mark.parametrize(
    "scaling",
    [Yarn(4, 4096, 8, 8, truncate=False), Yarn(4, 6), Yarn(4, 2), Yarn(0.5, 4096)],
    ids=["exact-tie", "ends-meet", "ramp-runs-backwards", "factor-below-1"],
)
def test_yarns_corners(scaling, dialect):
    assert worst_error(Rope(32, scaling=scaling, dialect=dialect), [5, 70_001]) < 1e-15


def test_real_valued_positions():
    assert worst_error(Rope(64, 100), [0.5, -0.5, 1e-9, -6.283, 1234.5678, 2**30 + 0.25]) < 1e-15


@pytest.mark.parametrize(
    "axes",
    [
        MRope((4, 7, 5)),
        MRope((7, 5, 4), True),
        MRope((9, 7)),
        Axial((8, 14, 10)),
        Axial((16, 16)),
        Axial((8, 4, 12, 8)),
        Axial((4, 6, 2, 12, 8)),
        MRope((4, 0, 7, 5)),
        MRope((7, 5, 4, 0), True),
        AlternatingAxes(),
    ],
    ids=str,
)
def test_each_pair_follows_its_own_axis(axes):
    positions = np.array([[3, 90_001], [1500, 7], [2**30, 64], [11, 5], [900, 1]])
    positions = positions[: len(axes.pairs(32))]
    assert worst_error(Rope(32, axes=axes), positions) < 1e-15


@pytest.mark.parametrize("role", ["query", "key"])
@pytest.mark.parametrize("xpos", [XPos(centre=100), XPos(zeta=0.999)], ids=str)
def test_xpos(xpos, role):
    assert worst_error(Rope(16, xpos=xpos), [0, 99, 600], role) < 2e-15


@pytest.mark.parametrize("layout", ["bhsd", "bshd", "sbhd", "thd"])
@pytest.mark.parametrize(
    "conventions",
    [
        {},
        {"pairing": "interleaved"},
        {"window": "trailing", "direction": "reverse"},
        {"window": "trailing", "pairing": "interleaved", "output": "deinterleaved"},
    ],
    ids=str,
)
@mpmath.workdps(60)
def test_rotate_in_every_geometry(layout, conventions):
    rope, rng = Rope(11, 500, rotary_dim=6, **conventions), np.random.default_rng(0)
    sizes = {"b": 2, "h": 3, "s": 4, "t": 4, "d": 11}
    x = rng.normal(size=[sizes[axis] for axis in layout])
    positions = rng.integers(-(10**6), 10**6, (4,) if layout == "thd" else (2, 4))
    result = ropespec.rotate(x, positions, rope, layout)
    for index in np.ndindex(x.shape[:-1]):
        at = dict(zip(layout, index, strict=False))
        position = positions[at["t"]] if layout == "thd" else positions[at["b"], at["s"]]
        expected = exact.rotated(rope.to_config(), x[index], position, 0)
        np.testing.assert_allclose(result[index], np.array(expected, float), atol=2e-15, rtol=0)


def test_a_table_has_the_shape_of_its_positions():
    for positions in (7, [], [1, 2], torch.zeros(2, 0, 3), np.ones((2, 3), np.uint8)):
        cos, sin = ropespec.table(Rope(10, rotary_dim=6), positions)
        assert cos.shape == sin.shape == (*np.shape(positions), 3)
        assert cos.dtype == np.float64


def test_a_large_call_is_one_call_although_it_is_computed_in_pieces():
    rope = Rope(64, scaling=ropespec.Dynamic(2), max_position_embeddings=1000)
    cos, _ = ropespec.table(rope, np.arange(3000))
    assert np.array_equal(cos[[5, 2999]], ropespec.table(rope, [5, 2999])[0])
    assert not np.array_equal(cos[5], ropespec.table(rope, 5)[0])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_cache_is_rounded_once(dtype):
    """It is made from the float32 one, and must not show that."""
    signature = Signature(frozenset({"x", "positions", "cos", "sin"}))
    case = custom_case(signature, Rope(128), Probe("", "", 1, 1, 1, 1, "prefill"), dtype)
    case = replace(case, probe=replace(case.probe, reach=4096))
    cache = vector_of(case).inputs.table
    once = [stored(part, FORMATS[dtype]) for part in ropespec.table(case.rope, np.arange(4096))]
    twice = [
        part.astype(np.float32).astype(cache[0].dtype)
        for part in ropespec.table(case.rope, np.arange(4096))
    ]
    assert np.array_equal(cache, once)
    assert not np.array_equal(cache, twice)


def test_a_table_that_threads_share_has_every_row_in_its_place():
    positions = np.random.default_rng(0).permutation(10_000)
    angles = np.outer(positions, 10_000.0 ** -(np.arange(64) / 64))
    cos, sin = ropespec.table(ropespec.Rope(head_dim=128), positions)
    # NumPy's own angles err by a few roundoffs of 10,000.
    assert np.abs(cos - np.cos(angles)).max() < 1e-11 and np.abs(sin - np.sin(angles)).max() < 1e-11
