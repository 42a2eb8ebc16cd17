"""The option `axes`: the kinds of axes by name, and how the suite shares a width among them."""

import re

from ropespec.spec.axes import AlternatingAxes, Axes, Axial, MRope
from ropespec.spec.validation import one_of
from ropespec.spec.woven_axes import WovenAxes

AXES = ("mrope", "mrope-interleaved", "axial-2d", "axial-3d", "alternating")
# These have no golden vectors.
MORE_AXES = ("woven", "mrope-4d", "mrope-interleaved-4d", "axial-4d")
_HALVED = {"alternating": AlternatingAxes(), "woven": WovenAxes()}
_MANY = re.compile(r"(?:mrope|axial|mrope-interleaved(?=-4d))-([4-9]|[1-9][0-9]+)d")

# The pairs on each axis in real models, where 128 channels rotate.
_REAL = {
    "mrope": (16, 24, 24),
    "mrope-interleaved": (24, 20, 20),
    "axial-3d": (8, 28, 28),
    "mrope-4d": (16, 24, 24, 0),
    "mrope-interleaved-4d": (24, 20, 20, 0),
    "axial-4d": (16, 16, 16, 16),
}


def check_kind(kind: object) -> None:
    if not (isinstance(kind, str) and _MANY.fullmatch(kind)):
        one_of("axes", kind, (*AXES, *MORE_AXES))


def axes_name(axes: Axes) -> str:
    """The value of the `axes` option that claims these axes."""
    if isinstance(axes, Axial):
        return f"axial-{len(axes.widths)}d"
    if not isinstance(axes, MRope):
        return next(name for name, each in _HALVED.items() if each == axes)
    count = len(axes.sections)
    return "mrope" + "-interleaved" * axes.interleaved + f"-{count}d" * (count > 3)


def axes_for(kind: str, rotary_dim: int) -> Axes | None:
    """Axes of this kind for a width, or None if it is too narrow to share.

    A width of 128 gets the split that real models use. The others get an uneven one.
    """
    pairs, many = rotary_dim // 2, _MANY.fullmatch(kind)
    if pairs < (int(many[1]) if many else 4) or (kind in ("axial-2d", *_HALVED) and pairs % 2):
        return None
    if kind in _HALVED:
        return _HALVED[kind]
    if kind == "axial-2d":
        return Axial((pairs, pairs))
    if many:  # a pair each, and shares of the rest that grow with the axis
        count = int(many[1])
        later = [1 + (pairs - count) * axis // count**2 for axis in range(1, count)]
    else:
        later = [pairs // 3, max(1, pairs // 5)]
    split = _REAL[kind] if pairs == 64 and kind in _REAL else (pairs - sum(later), *later)
    if kind.startswith("axial"):
        return Axial(tuple(2 * size for size in split))
    return MRope(split, interleaved="interleaved" in kind)
