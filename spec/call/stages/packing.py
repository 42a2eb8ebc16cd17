"""Packed QKV: the data is one projection, whose rows hold the heads of q, then k, then v."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ropespec.spec.call.stages.base import Declaration, Extents, Stage, shape_of
from ropespec.spec.call.strides import Operand, Strides, lay_out

PARTS = ("q", "k", "v")


@dataclass(frozen=True)
class PackedQkv(Stage):
    name = "packed qkv"
    parameters = ("qkv",)

    def problems(self, call: Declaration) -> Iterator[str]:
        if call.layout == "bhsd":
            yield 'qkv has the heads of a token side by side, so its layout cannot be "bhsd"'
        if not (self.takes("heads") and self.takes("kv_heads")):
            yield "a kernel that takes qkv needs heads and kv_heads, to find its parts"

    def words(self) -> Iterator[str]:
        yield "qkv"

    def operand(self, name: str, extents: Extents, strides: Strides) -> Operand[Any]:
        axes = extents.layout.replace("h", "")
        return lay_out(extents.dtype, {name: _packed_shape(extents)}, axes, strides)[name]

    def read(
        self, call: Declaration, results: list[Any], arguments: Mapping[str, Any], extents: Extents
    ) -> list[Any]:
        """From one packed result, or from its parts. A V that is not returned is the argument's."""
        parts = unpack(arguments["qkv"], extents)
        if results and shape_of(results[0]) == _packed_shape(extents):
            parts = unpack(results[0], extents)
            return [*(parts[name] for name in (*call.returned, "v")), *results[1:]]
        results = list(results)
        if len(results) < len(call.results):
            results.insert(len(call.returned), parts["v"])
        for at, name in enumerate((*call.returned, "v")[: len(results)]):
            *tokens, heads, width = shape = extents.shape_of(name)
            if shape_of(results[at]) == (*tokens, heads * width):
                results[at] = results[at].reshape(shape)
        return results


def unpack(packed: Any, extents: Extents) -> dict[str, Any]:
    """Of an array of any framework."""
    parts, start = {}, 0
    for name in PARTS:
        end = start + extents.heads[name] * extents.widths[name]
        parts[name], start = packed[..., start:end].reshape(extents.shape_of(name)), end
    return parts


def _packed_shape(extents: Extents) -> tuple[Any, ...]:
    width = sum(extents.heads[name] * extents.widths[name] for name in PARTS)
    return (*extents.shape_of("q")[:-2], width)
