"""The ways in which data may lie in memory, and `Operand`: where one tensor then is.

Sizes are integers in `check`, and polynomials in `verify`, so this only adds and multiplies them.
Channels are always adjacent, as in real engines.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Generic, TypeVar, cast

Size = TypeVar("Size")

# What a slice leaves out before each head's channels: enough to keep vector loads aligned.
_MARGIN = 8
# Slices that are spread start at multiples of this, for the same reason.
_ALIGNMENT = 1024


class Strides(StrEnum):
    CONTIGUOUS = "contiguous"
    TRANSPOSED = "transposed"  # the two axes before the channels have changed places
    HEAD_MAJOR = "head-major"  # stored as bhsd
    FUSED = "fused"  # views of one projection, whose rows hold every tensor's heads and one more
    SLICED = "sliced"  # cut from a tensor that is larger on every axis
    STEPPED = "stepped"  # every second element of the last axis: for positions, never for data
    ALTERNATE = "alternate"  # every second block of a cache, as when K and V share one tensor
    EXPANDED = "expanded"  # one batch row stands for all; or of several axes, one axis
    BROADCAST = "broadcast"  # one element stands for all, as in the gradient of a sum
    # A few slices of a vast tensor, whose stride still fits an int32 and whose offsets do not.
    SPREAD = "spread"  # along the first axis, over 2^31 elements
    SPREAD_HEADS = "spread-heads"  # along the heads, over 2^31 elements
    SPREAD_FAR = "spread-far"  # along the first axis, over 2^32 elements


SPREAD = (Strides.SPREAD, Strides.SPREAD_HEADS, Strides.SPREAD_FAR)


def views_of(layout: str) -> tuple[Strides, ...]:
    """The strided data that a kernel must take, unless it declares `contiguous`."""
    # In the other layouts, head-major data is contiguous or transposed.
    head_major = [Strides.HEAD_MAJOR] if layout == "sbhd" else []
    return (*head_major, Strides.TRANSPOSED, Strides.FUSED, Strides.SLICED)


@dataclass(frozen=True)
class BlockAxis(Generic[Size]):
    """An axis of a dense block of memory, and the run of it that a tensor occupies."""

    holds: tuple[int, ...]  # the tensor's axes: usually one, and else several that are flattened
    extent: Size
    start: Size | int = 0


@dataclass(frozen=True)
class Operand(Generic[Size]):
    """A tensor, as a box inside a dense block of memory."""

    dtype: str
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size
    block: tuple[BlockAxis[Size], ...]  # from the widest stride to the narrowest
    shared: bool = False  # the block also holds the call's other data
    sparse: bool = False  # nearly all of the block lies between the slices of its first axis

    @property
    def block_size(self) -> Size:
        extents: list[Any] = [axis.extent for axis in self.block]
        return cast("Size", math.prod(extents))

    @property
    def is_contiguous(self) -> bool:
        """At fixed sizes. The stride of an axis of one is never used."""
        shape: tuple[Any, ...] = self.shape
        return 0 in shape or all(
            shape[axis] == 1 or stride == math.prod(shape[axis + 1 :])
            for axis, stride in enumerate(self.strides)
        )


def dense(dtype: str, shape: Sequence[Any], order: Sequence[int] | None = None) -> Operand[Any]:
    """`order` lists the axes from the widest stride to the narrowest."""
    axes = range(len(shape)) if order is None else order
    return _boxed(dtype, shape, [BlockAxis((axis,), shape[axis]) for axis in axes])


def lay_out(
    dtype: str, shapes: Mapping[str, Sequence[Any]], layout: str, strides: Strides
) -> dict[str, Operand[Any]]:
    """Tensors with the same strides. `layout` names their axes."""
    if strides == Strides.FUSED:
        return _fused(dtype, shapes, layout)
    return {name: _alone(dtype, shape, layout, strides) for name, shape in shapes.items()}


def _alone(dtype: str, shape: Sequence[Any], layout: str, strides: Strides) -> Operand[Any]:
    if strides in SPREAD:
        axis = layout.index("h") if strides == Strides.SPREAD_HEADS else 0
        return _spread(dtype, shape, axis, 2**32 if strides == Strides.SPREAD_FAR else 2**31)
    if strides == Strides.BROADCAST:
        return _boxed(dtype, shape, [BlockAxis((), 1)])
    if strides == Strides.EXPANDED:
        own = [axis for axis in range(len(shape)) if axis != layout.index("b")]
        return _boxed(dtype, shape, [BlockAxis((axis,), shape[axis]) for axis in own])
    if strides == Strides.STEPPED:
        pairs = dense(dtype, [*shape, 2])
        return replace(
            pairs,
            shape=pairs.shape[:-1],
            strides=pairs.strides[:-1],
            block=(*pairs.block[:-1], BlockAxis((), 2)),
        )
    if strides == Strides.ALTERNATE:
        first, *others = dense(dtype, shape).block
        return _boxed(dtype, shape, [first, BlockAxis((), 2, 1), *others])
    if strides == Strides.SLICED:
        margin = 2 * _MARGIN if dtype.startswith("float8") else _MARGIN
        margins = enumerate([1] * (len(shape) - 1) + [margin])
        return _boxed(dtype, shape, [BlockAxis((at,), shape[at] + n, n) for at, n in margins])
    if strides == Strides.CONTIGUOUS:
        return dense(dtype, shape)
    stored_as = layout[:-3] + layout[-2] + layout[-3] + "d"
    if strides == Strides.HEAD_MAJOR:
        stored_as = "htd" if layout == "thd" else "bhsd"
    return dense(dtype, shape, [layout.index(letter) for letter in stored_as])


def _fused(dtype: str, shapes: Mapping[str, Sequence[Any]], layout: str) -> dict[str, Operand[Any]]:
    *outer, head, channel = (layout.index(letter) for letter in layout.replace("hs", "sh"))
    widths = [shape[head] * shape[channel] for shape in shapes.values()]
    row = sum(widths) + next(iter(shapes.values()))[channel]
    operands, start = {}, 0
    for (name, shape), width in zip(shapes.items(), widths, strict=True):
        size = shape[channel]
        inner = [BlockAxis((head,), row // size, start // size), BlockAxis((channel,), size)]
        if row % size or start % size:  # MLA's key is narrower than a head of the query
            inner = [BlockAxis((head, channel), row, start)]
        operand = _boxed(dtype, shape, [*(BlockAxis((at,), shape[at]) for at in outer), *inner])
        # Engines split the rows and view them as heads. That gives a neighbouring axis of size 1
        # the stride that it would have if the tensor were contiguous.
        steps = list(operand.strides)
        for axis in reversed(outer):
            if shape[axis] != 1:
                break
            steps[axis] = width
        operands[name] = replace(operand, strides=tuple(steps), shared=True)
        start += width
    return operands


def _spread(dtype: str, shape: Sequence[int], axis: int, reach: int) -> Operand[int]:
    """The last slice starts past `reach`, if there are enough for the stride to fit an int32."""
    gaps = shape[axis] - 1
    if gaps * 2**31 <= reach:
        return dense(dtype, shape)
    stride = _ALIGNMENT * math.ceil(reach / gaps / _ALIGNMENT)
    others = tuple(other for other in range(len(shape)) if other != axis)
    block = [BlockAxis((axis,), shape[axis]), BlockAxis(others, stride)]
    return replace(_boxed(dtype, shape, block), sparse=True)


def _boxed(dtype: str, shape: Sequence[Any], block: Sequence[BlockAxis[Any]]) -> Operand[Any]:
    strides: list[Any] = [0] * len(shape)
    step: Any = 1
    offset: Any = 0
    for axis in reversed(block):
        offset += axis.start * step
        within = step
        for held in reversed(axis.holds):
            strides[held] = within
            within *= shape[held]
        step *= axis.extent or 1  # as torch has it for an empty tensor
    return Operand(dtype, tuple(shape), tuple(strides), offset, tuple(block))
