"""The oracle and the judge on the user's own tensors: `table`, `rotate` and `assert_conforms`."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.finding import Finding, Violation
from ropespec.conformance.frameworks import owner_of, to_numpy
from ropespec.conformance.judge import Comparison
from ropespec.conformance.report.text import labelled
from ropespec.conformance.report.wording import details
from ropespec.oracle.angles import Angles, blocks
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import from_canonical, to_canonical
from ropespec.oracle.references import Output
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.screen import Screen
from ropespec.spec.precision import FLOAT64, FORMATS, PROFILES
from ropespec.spec.rope import Rope
from ropespec.spec.storage.layout import LAYOUTS
from ropespec.spec.validation import MAX_POSITION, InputError, one_of
from ropespec.spec.xpos import SIDES

# Squares of larger values would overflow the float64 in which norms are taken.
_LARGEST_DATA = 2.0**500


def table(rope: Rope, positions: Any, *, role: str = "query") -> tuple[Floats, Floats]:
    """Cosines and sines of shape `positions.shape + (pairs,)`, with the amplitude included.

    If the rope has several axes, they come first in `positions` and not in the result.
    `role` is "query" or "key", which differ only under xPos.
    """
    places = _positions(positions, rope)
    leading, shape = places.shape[: bool(rope.axes)], places.shape[bool(rope.axes) :]
    cos, sin = _angles(rope, places.reshape(*leading, 1, int(np.prod(shape))), role).table()
    return cos.reshape(*shape, cos.shape[-1]), sin.reshape(*shape, sin.shape[-1])


def rotate(x: Any, positions: Any, rope: Rope, layout: str = "bhsd", *, role: str = "query") -> Any:
    """The reference result in float64: a tensor on the CPU if `x` is a tensor, else an array.

    `positions` is [batch, token], or [token] for every batch row alike.
    """
    data, places = _call(x, positions, rope, layout)
    result = np.empty(from_canonical(data, layout).shape)
    angles = _angles(rope, places, role)
    for rows, tokens, groups in blocks(data.shape):
        part = angles.part(rows, tokens)
        for at in ((rows, heads, tokens) for heads in groups):
            reference = Rotated(part, data[at].astype(np.float64), FLOAT64)
            to_canonical(result, layout)[at] = reference.value
    framework = owner_of(x)
    return framework.from_numpy(result) if framework else result


def assert_conforms(
    actual: Any,
    x: Any,
    positions: Any,
    rope: Rope,
    layout: str = "bhsd",
    *,
    precision: str = "storage",
    role: str = "query",
) -> None:
    """Raise AssertionError unless `actual` is `x` rotated, within the profile's budget."""
    __tracebackhide__ = True
    profile = PROFILES[one_of("precision", precision, PROFILES)]
    if (framework := owner_of(actual)) and framework.flushes_subnormals:
        profile = replace(profile, flushes=True)
    data, places = _call(x, positions, rope, layout)
    format = FORMATS[one_of("dtype of x", data.dtype.name, FORMATS)]
    result, shape = to_numpy(actual), from_canonical(data, layout).shape
    if (result.shape, result.dtype) != (shape, data.dtype):
        found = f"{result.dtype} {list(result.shape)}"
        raise AssertionError(f"the result is {found}, but x is {data.dtype} {list(shape)}")

    got, angles = to_canonical(result, layout), _angles(rope, places, role)
    whole = Output("actual", layout, Rotated(angles, data, format), places)
    largest = min(format.largest, _LARGEST_DATA)
    worst: Violation | None = None
    worst_ratio, uninformative = 1.0, 0
    for rows, tokens, groups in blocks(data.shape):
        screen = Screen(angles.part(rows, tokens), format, profile, largest)
        for heads in groups:
            doubtful, vague = screen.look(data[rows, heads, tokens], got[rows, heads, tokens])
            uninformative += vague
            if doubtful.any():
                at = np.argwhere(doubtful) + np.array([rows.start, heads.start, tokens.start])
                comparison = _in_full(whole, result, screen, at)
                if comparison.ratio > worst_ratio:
                    worst, worst_ratio = comparison.violation(), comparison.ratio
    if worst:
        lines = labelled(details(Finding.failure("", worst)))
        raise AssertionError("\n".join([f"not RoPE within the {profile.name} budget", *lines]))
    if 2 * uninformative > result.size:
        count = f"at least {uninformative:,} of {result.size:,} elements"
        warnings.warn(f"{count} have budgets too wide to say much", stacklevel=2)


def _in_full(whole: Output, result: NDArray[Any], screen: Screen, rows: Integers) -> Comparison:
    comparison = Comparison.of_rows(whole, result, screen.precision, rows)
    with np.errstate(all="ignore"):
        if not np.abs(comparison.output.reference.value).max() <= screen.largest:
            name = screen.format.name
            raise InputError(f"x is not finite, or its true rotation overflows {name}")
    return comparison


def _angles(rope: Rope, places: Floats, role: str) -> Angles:
    return replace(Angles.at(rope, places), role=one_of("role", role, SIDES))


def _numbers(name: str, value: Any) -> NDArray[Any]:
    array = to_numpy(value)
    if array.dtype.kind not in "iuf" and array.dtype.name not in FORMATS:
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def _positions(positions: Any, rope: Rope) -> Floats:
    if not isinstance(rope, Rope):
        raise InputError(f"rope must be a ropespec.Rope, not a {type(rope).__name__}")
    places = _numbers("positions", positions).astype(np.float64)
    if not np.abs(places).max(initial=0) <= MAX_POSITION:
        raise InputError("positions must be finite, and from -2^31 to 2^31")
    if rope.axes and places.shape[:1] != (count := len(rope.axes.pairs(rope.rotary_dim)),):
        raise InputError(f"positions must lead with {count} axes, not {list(places.shape)}")
    return places


def _call(x: Any, positions: Any, rope: Rope, layout: str) -> tuple[NDArray[Any], Floats]:
    """The data with canonical axes, and positions as [batch or 1, token] after any axes."""
    places, array = _positions(positions, rope), _numbers("x", x)
    if array.ndim != len(one_of("layout", layout, LAYOUTS)):
        raise InputError(f"layout {layout} has {len(layout)} axes, but x is {list(array.shape)}")
    if array.shape[-1] != rope.head_dim:
        raise InputError(f"x has {array.shape[-1]} channels, but head_dim is {rope.head_dim}")
    data = to_canonical(array, layout)
    batch, _, tokens, _ = data.shape
    leading, shape = places.shape[: bool(rope.axes)], places.shape[bool(rope.axes) :]
    if shape not in ((tokens,), (1, tokens), (batch, tokens)):
        wanted = f"[{tokens}]" if layout == "thd" else f"[{batch}, {tokens}] or [{tokens}]"
        raise InputError(f"positions must be {wanted} for this x in {layout}, not {list(shape)}")
    return data, places.reshape(*leading, *(1, *shape)[-2:])
