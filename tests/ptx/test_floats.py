"""Floating-point instructions, against exact fractions, rounded as IEEE 754 defines."""

import itertools
import math
import random
from fractions import Fraction

import mpmath
import pytest
from ptx.one_instruction import run

# The bits of the exponent and of the fraction.
FORMATS = {"f64": (11, 52), "f32": (8, 23), "f16": (5, 10), "bf16": (8, 7)}
FORMATS |= {"e4m3": (4, 3), "e5m2": (5, 2)}
MODES = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}


def width(name):
    return 1 + sum(FORMATS[name])


def infinity(name):
    """Its bits. e4m3 has none, and its numbers go on up to its one NaN."""
    exponent, fraction = FORMATS[name]
    return 0x7F if name == "e4m3" else 2**exponent - 1 << fraction


def value(bits, name):
    exponent, fraction = FORMATS[name]
    sign, size = divmod(bits, 2 ** (exponent + fraction))
    if size >= infinity(name):
        return (-1) ** sign * math.inf if size == infinity(name) and name != "e4m3" else math.nan
    scale, digits = divmod(size, 2**fraction)
    unit = Fraction(2) ** (max(scale, 1) - (2 ** (exponent - 1) - 1) - fraction)
    return (-1) ** sign * (digits + bool(scale) * 2**fraction) * unit


def rounded(exact, name, mode="rn", saturate=False):
    exponent, fraction = FORMATS[name]
    largest, binade = value(infinity(name) - 1, name), Fraction(2) ** (2 - 2 ** (exponent - 1))
    if abs(exact) > binade:
        size = abs(Fraction(exact))
        binade = Fraction(2) ** (size.numerator.bit_length() - size.denominator.bit_length())
        binade /= 1 + (binade > size)
    unit = binade / 2**fraction
    near, sign = MODES[mode](exact / unit) * unit, -1 if exact < 0 else 1
    stops = saturate or mode == "rz" or mode == ("rp" if exact < 0 else "rm")
    return near if abs(near) <= largest else sign * (largest if stops else math.inf)


def samples(name, count, extremes=True):
    """Finite numbers: near 1, where sums cancel and tie, and at both ends of the range."""
    (exponent, fraction), draw = FORMATS[name], random.Random(name)
    one, sign = 2 ** (exponent - 1) - 1 << fraction, 2 ** (width(name) - 1)
    found = [0, one, one + 1, one - 1 + sign, one + 2 ** (fraction - 1)]
    found += [1, 2**fraction - 1 + sign, 2**fraction, infinity(name) - 1] * extremes
    while len(found) < count:
        scale = draw.randrange(-min(fraction + 3, 2 ** (exponent - 1) - 2), 4) << fraction
        digits = draw.getrandbits(fraction) & -1 << draw.choice([0, 0, fraction // 2, fraction - 1])
        found.append(one + scale + digits + sign * draw.getrandbits(1))
    return found


def agrees(device, body, target, sources, rows, expected):
    widths = [max(width(name), 16) for name in (target, *sources)]
    for row, got in zip(rows, run(body, widths, rows, device), strict=True):
        assert value(got, target) == expected(*map(value, row, sources)), (body, [*map(hex, row)])


EXACT = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "fma": lambda a, b, c: a * b + c,
}


@pytest.mark.parametrize("opcode", EXACT)
@pytest.mark.parametrize(
    ("name", "mode"), [*itertools.product(("f32", "f64"), MODES), ("f16", "rn"), ("bf16", "rn")]
)
def test_arithmetic_rounds_once(device, opcode, name, mode):
    count = EXACT[opcode].__code__.co_argcount
    # Near float64's own limits, only its plain operations are exact.
    extremes = name != "f64" or (mode == "rn" and count == 2)
    rows = list(itertools.product(samples(name, 12 if count == 3 else 32, extremes), repeat=count))
    body = f"{opcode}.{mode}.{name} d, {', '.join('abc'[:count])}"
    agrees(
        device, body, name, [name] * count, rows, lambda *a: rounded(EXACT[opcode](*a), name, mode)
    )


def test_a_fused_result_just_beside_a_tie_is_not_rounded_twice(device):
    """The product is half a unit less 2^-70, which float64 cannot tell from half a unit."""
    a, b, c = 0x3F800001, 0x337FFFFE, 0x3F800001
    assert value(a, "f32") * value(b, "f32") == Fraction(1, 2**24) - Fraction(1, 2**70)
    assert run("fma.rn.f32 d, a, b, c", [32] * 4, [(a, b, c)], device) == [c]


@pytest.mark.parametrize("mode", MODES)
def test_division(device, mode):
    rows = [(a, b) for a, b in itertools.product(samples("f32", 30), repeat=2) if b]
    body = f"div.{mode}.f32 d, a, b"
    agrees(device, body, "f32", ["f32"] * 2, rows, lambda a, b: rounded(a / b, "f32", mode))


def flush(x):
    return x if abs(x) >= 2**-126 else 0


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("add.ftz.f32", lambda a, b: flush(rounded(flush(a) + flush(b), "f32"))),
        ("add.sat.f32", lambda a, b: min(max(rounded(a + b, "f32"), 0), 1)),
        ("min.f32", min),
        ("max.f32", max),
        ("min.xorsign.abs.f32", lambda a, b: min(abs(a), abs(b)) * (-1 if a * b < 0 else 1)),
        ("copysign.f32", lambda a, b: -abs(b) if a < 0 else abs(b)),
        ("set.gt.f32.f32", lambda a, b: a > b),
    ],
)
def test_modifiers_and_signs(device, body, expected):
    rows = list(itertools.product(samples("f32", 24), repeat=2))
    agrees(device, f"{body} d, a, b", "f32", ["f32"] * 2, rows, expected)


def test_nan(device):
    nan, one = 0x7FC00000, 0x3F800000
    rows = [(nan, one), (one, nan), (one, one)]
    assert run("min.f32 d, a, b", [32] * 3, rows, device) == [one] * 3
    assert [d == one for d in run("max.NaN.f32 d, a, b", [32] * 3, rows, device)] == [0, 0, 1]
    for test, wanted in {
        "ne": [0, 0, 0],
        "neu": [1, 1, 0],
        "le": [0, 0, 1],
        "nan": [1, 1, 0],
    }.items():
        assert run(f"setp.{test}.f32 d, a, b", [1, 32, 32], rows, device) == wanted
    assert run("cvt.rzi.s32.f32 d, a", [32, 32], [nan], device) == [0]


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_a_pair_is_two_of_its_elements(device, name):
    lows = list(itertools.product(samples(name, 11)[3:], repeat=3))
    highs = lows[::-1]
    alone = [run(f"fma.rn.{name} d, a, b, c", [16] * 4, rows, device) for rows in (lows, highs)]
    rows = [
        [h << 16 | x for x, h in zip(*both, strict=True)] for both in zip(lows, highs, strict=True)
    ]
    pairs = run(f"fma.rn.{name}x2 d, a, b, c", [32] * 4, rows, device)
    assert pairs == [high << 16 | low for low, high in zip(*alone, strict=True)]


def beside_ties(source, target):
    """Numbers of the source that lie on and next to the halfway points of the target."""
    draw, found = random.Random(target), []
    for bits in [
        0,
        1,
        infinity(target) - 2,
        *(draw.randrange(infinity(target) - 1) for _ in range(60)),
    ]:
        tie = (value(bits, target) + value(bits + 1, target)) / 2
        low, high = 0, infinity(source)
        while high - low > 1:  # the bits of a positive number are in its order
            middle = (low + high) // 2
            low, high = (middle, high) if value(middle, source) <= tie else (low, middle)
        found += [
            low + step + sign for step in (-1, 0, 1) for sign in (0, 2 ** (width(source) - 1))
        ]
    return [(each,) for each in found + samples(source, 20)]


@pytest.mark.parametrize("mode", ["rn", "rz"])
@pytest.mark.parametrize(
    ("target", "source"), [("f32", "f64"), ("f16", "f64"), ("f16", "f32"), ("bf16", "f32")]
)
def test_narrowing(device, target, source, mode):
    body, rows = f"cvt.{mode}.{target}.{source} d, a", beside_ties(source, target)
    agrees(device, body, target, [source], rows, lambda a: rounded(a, target, mode))


@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_fp8_saturates_and_widens_exactly(device, name):
    rows = [(0, low) for (low,) in beside_ties("f32", name)]
    body = f"cvt.rn.satfinite.{name}x2.f32 d, a, b"
    agrees(device, body, name, ["f32"] * 2, rows, lambda _, b: rounded(b, name, saturate=True))
    finite = [code for code in range(256) if code % 128 < infinity(name)]
    pairs = run(f"cvt.rn.f16x2.{name}x2 d, a", [32, 16], [code << 8 for code in finite], device)
    assert [value(pair >> 16, "f16") for pair in pairs] == [value(code, name) for code in finite]


@pytest.mark.parametrize("mode", MODES)
def test_between_floats_and_integers(device, mode):
    floats = [*samples("f32", 60), 0x4F000000, 0xCF000001, 0x40200000, 0xC0600000]
    for bits, got in zip(
        floats, run(f"cvt.{mode}i.s32.f32 d, a", [32, 32], floats, device), strict=True
    ):
        assert got == min(max(MODES[mode](value(bits, "f32")), -(2**31)), 2**31 - 1) % 2**32
    integers = [2**24 + 1, 2**62 + 2**38 + 1, 2**63 - 1, -(2**53) - 1, -3, 0]
    for name in ("f32", "f64"):
        body, rows = f"cvt.{mode}.{name}.s64 d, a", [each % 2**64 for each in integers]
        got = [value(each, name) for each in run(body, [width(name), 64], rows, device)]
        assert got == [rounded(Fraction(each), name, mode) for each in integers]


# The ISA's bounds: an absolute one, and a relative one.
APPROXIMATE = {
    "sin": (mpmath.sin, 2**-20.5, 0),
    "cos": (mpmath.cos, 2**-20.5, 0),
    "lg2": (lambda x: mpmath.log(x, 2), 2**-22, 2**-22),
    "ex2": (lambda x: 2**x, 0, 2**-22),
    "rcp": (lambda x: 1 / x, 0, 2**-23),
    "rsqrt": (lambda x: 1 / mpmath.sqrt(x), 0, 2**-22.9),
    "sqrt": (mpmath.sqrt, 0, 2**-23),
    "tanh": (mpmath.tanh, 0, 2**-11),
}


@pytest.mark.parametrize("opcode", APPROXIMATE)
def test_an_approximation_keeps_to_its_bound(device, opcode):
    function, absolute, relative = APPROXIMATE[opcode]
    inputs = range(0x3C000000, 0x40490000, 0x12345)  # from 2^-7 to pi
    for bits, got in zip(
        inputs, run(f"{opcode}.approx.f32 d, a", [32, 32], inputs, device), strict=True
    ):
        exact = function(mpmath.mpf(float(value(bits, "f32"))))
        assert abs(float(value(got, "f32")) - exact) <= max(absolute, relative * abs(exact))


def test_an_approximate_sine_loses_the_phase_of_a_large_angle(device):
    angles = range(0x48000000, 0x48100000, 0x4321)  # from 2^17
    got = run("sin.approx.f32 d, a", [32, 32], angles, device)
    errors = [
        abs(value(d, "f32") - math.sin(value(a, "f32"))) for a, d in zip(angles, got, strict=True)
    ]
    assert 1e-3 < max(errors) < 3 * 2**-24 * value(angles[-1], "f32")
