from fractions import Fraction

import exact
import ml_dtypes
import mpmath
import numpy as np
import pytest
from flint import fmpq

from ropespec import Rope, Yarn
from ropespec.oracle.angles import Angles
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.rounding import numpy_dtype, round_certified, round_to, stored
from ropespec.spec.precision import BFLOAT16, FLOAT16, FLOAT32, FORMATS


@pytest.mark.parametrize("format", [FLOAT16, BFLOAT16], ids=lambda f: f.name)
def test_every_midpoint_and_its_neighbours(format):
    """Just beside a midpoint is where rounding through float32 goes wrong."""
    largest = np.array(format.largest).astype(numpy_dtype(format.name)).view(np.uint16)
    grid = np.arange(largest + 1, dtype=np.uint16).view(numpy_dtype(format.name)).astype(np.float64)
    below, above = grid[:-1], grid[1:]
    middle = (below + above) / 2
    even = np.where(np.arange(len(below)) % 2, above, below)
    for sign in (1, -1):
        assert np.array_equal(round_to(sign * grid, format), sign * grid)
        assert np.array_equal(round_to(sign * middle, format), sign * even)
        assert np.array_equal(round_to(sign * np.nextafter(middle, 0), format), sign * below)
        assert np.array_equal(round_to(sign * np.nextafter(middle, np.inf), format), sign * above)


def test_float32_agrees_with_the_hardware():
    rng = np.random.default_rng(0)
    values = rng.normal(size=100_000) * 2.0 ** rng.integers(-160, 120, 100_000)
    assert np.array_equal(round_to(values, FLOAT32), values.astype(np.float32))


def test_overflow_starts_half_an_ulp_past_the_largest_value():
    assert stored(np.array([65519.99, 65520]), FLOAT16).tolist() == [65504, np.inf]


@pytest.mark.parametrize(("nudge", "expected"), [(1, 1 + 2**-7), (0, 1), (-1, 1)])
def test_the_enclosure_decides_what_float64_cannot(nudge, expected):
    true = 1 + Fraction(1, 2**8) + Fraction(nudge, 2**90)
    ball = fmpq(true.numerator, true.denominator)
    rounded = round_certified(np.array([float(true)]), np.array(1e-15), BFLOAT16, lambda _: ball)
    assert rounded.tolist() == [expected]


def nearest(value, format):
    info = ml_dtypes.finfo(numpy_dtype(format.name))
    exponent = max(mpmath.frexp(value)[1] - 1, info.minexp)
    spacing = mpmath.ldexp(1, exponent - info.nmant)
    return float(mpmath.nint(value / spacing) * spacing)


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
@mpmath.workdps(60)
def test_tables_and_results_are_correctly_rounded(format):
    rope, positions = Rope(12, 1e9, scaling=Yarn(4, 64)), [0, 1, 355, 2**20 + 1]
    config, angles = rope.to_config(), Angles.at(rope, np.array([positions], float))
    data = round_to(np.random.default_rng(1).normal(size=(1, 1, 4, 12)), format)
    tables, result = angles.table(format), Rotated(angles, data, format).rounded()
    for token, position in enumerate(positions):
        true = exact.rotated(config, data[0, 0, token], position, 0)
        assert result[0, 0, token].tolist() == [nearest(value, format) for value in true]
        for pair in range(6):
            ours = [float(table[0, 0, token, pair]) for table in tables]
            assert ours == [nearest(v, format) for v in exact.entry(config, pair, position, 0)]
