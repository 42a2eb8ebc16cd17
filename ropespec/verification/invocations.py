"""The calls that a proof covers: a spread of heads and widths, or one model's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ropespec.conformance.kernel import Kernel
from ropespec.oracle.suite.selection import settings_for
from ropespec.proofs.kernels.polynomial import unknown
from ropespec.proofs.kernels.sizes import resized, size_names
from ropespec.spec.call.invocation import Invocation, Sizes
from ropespec.spec.call.strides import Strides, views_of
from ropespec.spec.config import read_model
from ropespec.spec.config.reader import language_model
from ropespec.spec.config.sources import decode, load
from ropespec.spec.rope import Rope
from ropespec.spec.validation import InputError, whole

Heads = tuple[int, int]  # of queries, and of keys

_FEW = (4, 2)
# By the name of the suite's setting. The first gets every stride and dtype.
_EAGER = {
    "d8": _FEW,
    "d6": (3, 1),
    "d10-r6": (3, 1),
    "d64-r16": (2, 1),
    "d80": (2, 1),
    "d128": (2, 1),
}
# The largest of common models, as Llama 3 70B has it; then sizes that are no powers of two.
_TRITON = {"d128": (64, 8), "d80": (6, 3), "d128-r96": (3, 1)}
_CACHE_ROWS = 71


def invocations_for(
    kernel: Kernel, source: str | None
) -> tuple[list[Invocation[int]], list[Invocation[Any]]]:
    """Those for an eager function, at fixed shapes, and those for Triton."""
    model = kernel.model if source is None else read_model(source)
    settings = settings_for(kernel.signature, kernel.capabilities, model)
    if model:
        heads = (source and _heads_of(source)) or _FEW
        # Layers that differ only in their frequencies are handed the same kind of table.
        ropes = {(s.rope.head_dim, s.rope.rotary_dim, s.rope.axes): s.rope for s in settings}
        large = [(rope, heads) for rope in ropes.values()]
        small = [(large[0][0], _FEW), *large]
    else:
        by_name = {setting.name: setting.rope for setting in settings}
        small, large = (
            [(by_name[name], heads) for name, heads in spread.items() if name in by_name]
            for spread in (_EAGER, _TRITON)
        )
        if not small or not large:
            raise InputError('without "default" among its scalings it needs --model')
    at_shapes, for_all_sizes = _at_shapes(kernel, small), _for_all_sizes(kernel, large)
    return list(dict.fromkeys(at_shapes)), list(dict.fromkeys(for_all_sizes))


def _heads_of(source: str) -> Heads | None:
    reading = language_model(decode(load(source).content))
    queries, keys = (reading.at_top(key) for key in ("num_attention_heads", "num_key_value_heads"))
    if queries is None:
        return None
    counts = [whole(each.origin, each.value, high=4096) for each in (queries, keys or queries)]
    return counts[0], counts[1]


def _plain(kernel: Kernel, rope: Rope, heads: Heads) -> Invocation[Any]:
    """Contiguous, and for all sizes."""
    gradient = Strides.CONTIGUOUS if kernel.capabilities.backward else None
    dtype, sizes = kernel.capabilities.dtypes[0], Sizes(1, 1, *heads)
    plain = Invocation(kernel.signature, rope, sizes, dtype, gradient=gradient)
    return resized(plain, {name: unknown(name) for name in size_names(kernel.signature)})


def _strided(kernel: Kernel, plain: Invocation[Any]) -> Iterator[Invocation[Any]]:
    """A result's gradient has the strides of its data."""
    if kernel.capabilities.contiguous:
        return
    for strides in views_of(kernel.signature.layout):
        # With gradients, a kernel that works in place is handed a copy, which has no gaps.
        copied = kernel.signature.inplace and strides in (Strides.FUSED, Strides.SLICED)
        yield replace(
            plain, strides=strides, gradient=None if copied else plain.gradient and strides
        )


def _retyped(kernel: Kernel, plain: Invocation[Any]) -> Iterator[Invocation[Any]]:
    for dtype in kernel.capabilities.dtypes:
        yield replace(plain, dtype=dtype)
    yield replace(plain, gradient=None)
    if kernel.capabilities.int32_positions and kernel.signature.whole_cache:
        yield replace(plain, index_dtype="int32")


def _for_all_sizes(kernel: Kernel, spread: list[tuple[Rope, Heads]]) -> Iterator[Invocation[Any]]:
    plain = [_plain(kernel, *geometry) for geometry in spread]
    yield from plain
    yield from _strided(kernel, plain[0])
    yield from _retyped(kernel, plain[0])


def _at_shapes(kernel: Kernel, spread: list[tuple[Rope, Heads]]) -> Iterator[Invocation[int]]:
    def shaped(rope: Rope, heads: Heads, batch: int, tokens: int) -> Invocation[int]:
        sizes = {"B": batch, "S": tokens, "P": _CACHE_ROWS if tokens > 7 else 11}
        return resized(_plain(kernel, rope, heads), sizes)

    rope, heads = spread[0]
    yield shaped(rope, (1, 1), 1, 1)
    yield (plain := shaped(rope, heads, 2, 3))
    yield from _strided(kernel, plain)
    yield from _retyped(kernel, plain)
    yield shaped(rope, heads, 3, 1)  # decoding
    yield shaped(rope, (3, 3), 3, 3)  # where axes can be confused
    yield shaped(rope, (1, 1), 1, 67)  # past a common size of chunk
    for geometry in spread[1:]:
        yield shaped(*geometry, 2, 3)
