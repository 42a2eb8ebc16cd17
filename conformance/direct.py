"""The oracle and the judge on the user's own tensors: `table`, `rotate` and `assert_conforms`."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.finding import Finding, Violation
from ropespec.conformance.frameworks import owner_of, to_numpy
from ropespec.conformance.judge import Comparison, judge
from ropespec.conformance.report.text import labelled
from ropespec.conformance.report.wording import details
from ropespec.oracle.angles import Angles, blocks
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import from_canonical, to_canonical
from ropespec.oracle.references import Output, Reference
from ropespec.oracle.references.normalisation import Weights, with_norm
from ropespec.oracle.references.quantisation import Quantised
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.screen import Screen
from ropespec.spec.precision import FLOAT8, FLOAT64, FORMATS, PROFILES, Precision
from ropespec.spec.qk_norm import QkNorm
from ropespec.spec.rope import Rope
from ropespec.spec.storage.layout import LAYOUTS
from ropespec.spec.validation import MAX_POSITION, InputError, number, one_of
from ropespec.spec.xpos import SIDES

# Squares of larger values would overflow the float64 in which norms are taken.
_LARGEST_DATA = 2.0**500
_LARGEST_FUSED = 2.0**55

_OF_NORM = ("eps", "weight", "bias", "norm", "norm_order")
_STAGES = (*_OF_NORM, "scale", "fp8_max")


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
    **stages: Any,
) -> None:
    """Raise AssertionError unless `actual` is `x` rotated, within the profile's budget.

    `stages` are those of a fused kernel. A norm has `eps`, and perhaps `weight`, `bias`, `norm` and
    `norm_order`. A result in fp8 has perhaps `scale` and `fp8_max`.
    """
    __tracebackhide__ = True
    profile = PROFILES[one_of("precision", precision, PROFILES)]
    if (framework := owner_of(actual)) and framework.flushes_subnormals:
        profile = replace(profile, flushes=True)
    data, places = _call(x, positions, rope, layout)
    format = FORMATS[one_of("dtype of x", data.dtype.name, FORMATS)]
    result, shape = to_numpy(actual), from_canonical(data, layout).shape
    quantised = result.dtype.name in FLOAT8
    if result.shape != shape or (result.dtype != data.dtype and not quantised):
        found = f"{result.dtype} {list(result.shape)}"
        raise AssertionError(f"the result is {found}, but x is {data.dtype} {list(shape)}")

    got, angles = to_canonical(result, layout), _angles(rope, places, role)
    whole = Output("actual", layout, Rotated(angles, data, format), places)
    if stages or quantised:
        rotated = Rotated(angles, data.astype(np.float64), format)
        fused = replace(whole, reference=_with_stages(rotated, result.dtype.name, stages))
        finding = judge("", [fused], [result], profile, profile.name)
        return _conclude(finding.violation, finding.uninformative, result.size, profile)
    largest = min(format.largest, _LARGEST_DATA)
    worst: Violation | None = None
    worst_ratio, uninformative = 1.0, 0
    for rows, tokens, groups in blocks(data.shape):
        screen = Screen(angles.part(rows, tokens), format, profile, largest)
        parts = [(data[rows, heads, tokens], got[rows, heads, tokens]) for heads in groups]
        for heads, (doubtful, vague) in zip(groups, screen.look(parts), strict=True):
            uninformative += vague
            if doubtful.any():
                at = np.argwhere(doubtful) + np.array([rows.start, heads.start, tokens.start])
                comparison = _in_full(whole, result, screen, at)
                if comparison.ratio > worst_ratio:
                    worst, worst_ratio = comparison.violation(), comparison.ratio
    return _conclude(worst, uninformative, result.size, profile)


def _conclude(worst: Violation | None, uninformative: int, size: int, profile: Precision) -> None:
    __tracebackhide__ = True
    if worst:
        lines = labelled(details(Finding.failure("", worst)))
        raise AssertionError("\n".join([f"not RoPE within the {profile.name} budget", *lines]))
    if 2 * uninformative > size:
        count = f"at least {uninformative:,} of {size:,} elements"
        warnings.warn(f"{count} have budgets too wide to say much", stacklevel=3)


def _with_stages(reference: Rotated, dtype: str, stages: Mapping[str, Any]) -> Reference:
    given = {one_of("keyword", name, _STAGES): v for name, v in stages.items() if v is not None}
    if not np.abs(reference.data).max(initial=0) <= _LARGEST_FUSED:
        raise InputError("x is not finite, or is too large for a float32 to hold its squares")
    fused: Reference = reference
    if given.keys() & _OF_NORM:
        norm = QkNorm(given.get("norm", "rms"), given.get("norm_order", "before"))
        fused = with_norm(reference, norm, _weights(given, norm, reference.shape))
    if dtype not in FLOAT8:
        for name in sorted(given.keys() - _OF_NORM):
            raise InputError(f"{name} is for a result in fp8, and this one is {dtype}")
        return fused
    format, scale = FLOAT8[dtype], _numbers("scale", given.get("scale", 1.0))
    if scale.size != 1:
        raise InputError(f"scale must be one number, not {list(scale.shape)}")
    limit = number("fp8_max", given.get("fp8_max", format.largest), 1, format.largest)
    return Quantised.static(fused, number("scale", float(scale.item())), format, limit)


def _weights(given: Mapping[str, Any], norm: QkNorm, shape: tuple[int, ...]) -> Weights:
    _, heads, _, width = shape
    if "eps" not in given:
        raise InputError("a norm needs its eps")
    if "bias" in given and norm.kind != "layer":
        raise InputError('bias is for norm="layer"')
    if "weight" not in given and norm.kind == "rms-offset":
        raise InputError('norm="rms-offset" multiplies by 1 + w, so it needs a weight')
    arrays, size = dict[str, Floats](), width * (heads if norm.all_heads else 1)
    for name in given.keys() & {"weight", "bias"}:
        array = _numbers(name, given[name]).astype(np.float64)
        if array.shape != (size,) or not np.isfinite(array).all():
            raise InputError(f"{name} must be [{size}] and finite, and it is {list(array.shape)}")
        arrays[name] = array.reshape(-1, width) if norm.all_heads else array
    return Weights(arrays.get("weight"), number("eps", given["eps"], high=1), arrays.get("bias"))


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
