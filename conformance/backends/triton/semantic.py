"""Triton's rules for types, without working the same types out again for every operation.

The compiler applies them once to each line. The interpreter does so in every step of every launch.
"""

from functools import lru_cache
from typing import Any

import triton.language as tl
from triton.language.semantic import TritonSemantic

Shape = tuple[int, ...]

# By the name of a type: the attributes of a tensor that has it, and its shape.
_attributes: dict[str, dict[str, Any]] = {}
_shapes: dict[str, Shape] = {}
_blocks: dict[tuple[str, Shape], Any] = {}


class Semantic(TritonSemantic):  # type: ignore[misc]
    def make_tensor(self, handle: Any, type: Any) -> Any:
        if type.name not in _attributes:
            _attributes[type.name] = vars(tl.tensor(None, type))
        tensor = object.__new__(tl.tensor)
        vars(tensor).update(_attributes[type.name], handle=handle)
        return tensor

    def broadcast_impl_value(self, lhs: Any, rhs: Any) -> Any:
        shape = _common(_shape(lhs.type), _shape(rhs.type))
        if shape is None:  # Triton adds the axes, or says what is wrong
            return super().broadcast_impl_value(lhs, rhs)
        return self._broadcast(lhs, shape), self._broadcast(rhs, shape)

    def _broadcast(self, tensor: Any, shape: Shape) -> Any:
        if (own := _shape(tensor.type)) == shape:
            return tensor
        if (key := (tensor.dtype.name, shape)) not in _blocks:
            _blocks[key] = tl.block_type(tensor.dtype, list(shape))
        value = (
            tensor.handle if own else self.builder.create_reshape(tensor.handle, [1] * len(shape))
        )
        return self.make_tensor(self.builder.create_broadcast(value, shape), _blocks[key])


def _shape(type: Any) -> Shape:
    if type.name not in _shapes:
        _shapes[type.name] = tuple(map(int, type.shape)) if type.is_block() else ()
    return _shapes[type.name]


@lru_cache(maxsize=1024)
def _common(one: Shape, other: Shape) -> Shape | None:
    """For a scalar beside anything, or two blocks of one rank that fit together."""
    if not (one and other):
        return one or other
    fits = len(one) == len(other) and all(
        a == b or 1 in (a, b) for a, b in zip(one, other, strict=True)
    )
    return tuple(map(max, one, other)) if fits else None
