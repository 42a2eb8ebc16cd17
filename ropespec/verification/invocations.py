"""The calls that a proof covers: a spread of heads and widths, or one model's."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, cycle
from typing import Any

from ropespec.conformance.kernel import Kernel
from ropespec.oracle.cases.settings import Setting
from ropespec.oracle.suite.selection import settings_for
from ropespec.proofs.kernels.polynomial import unknown
from ropespec.proofs.kernels.sizes import resized, size_names
from ropespec.spec.call.invocation import Invocation, Sizes
from ropespec.spec.call.strides import Strides, views_of
from ropespec.spec.config import Model
from ropespec.spec.rope import Rope
from ropespec.spec.validation import InputError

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
    kernel: Kernel, model: Model | None
) -> tuple[list[Invocation[int]], list[Invocation[Any]]]:
    """Those for an eager function, at fixed shapes, and those for Triton."""
    settings = settings_for(kernel.signature, kernel.capabilities, model)
    if model:
        # Layers that differ only in their frequencies are handed the same kind of table.
        kinds = {(s.rope.head_dim, s.rope.rotary_dim, s.rope.axes, s.heads): s for s in settings}
        large = [(setting.rope, setting.heads or _FEW) for setting in kinds.values()]
        small = [(large[0][0], _FEW), *large]
    elif "default" not in kernel.capabilities.scalings:
        raise InputError('without "default" among its scalings it needs --model')
    else:
        small, large = (_spread(kernel, settings, named) for named in (_EAGER, _TRITON))
    at_shapes, for_all_sizes = _at_shapes(kernel, small), _for_all_sizes(kernel, large)
    return list(dict.fromkeys(at_shapes)), list(dict.fromkeys(for_all_sizes))


def _spread(
    kernel: Kernel, settings: list[Setting], named: dict[str, Heads]
) -> list[tuple[Rope, Heads]]:
    """A kernel that declares its widths is proved at each of them."""
    if not kernel.capabilities.head_dims:
        by_name = {setting.name: setting.rope for setting in settings}
        return [(by_name[name], heads) for name, heads in named.items() if name in by_name]
    ropes = {(s.rope.head_dim, s.rope.rotary_dim): s.rope for s in reversed(settings)}
    widest_first = [ropes[widths] for widths in sorted(ropes, reverse=True)]
    first, *others = named.values()
    return list(zip(widest_first, chain([first], cycle(others)), strict=False))


def sizes_within(kernel: Kernel, batch: int, tokens: int, rows: int) -> dict[str, int]:
    """The nearest sizes that the kernel's limits allow."""
    limits = kernel.capabilities.limits(kernel.signature)
    batch, tokens = limits.largest_call(batch, tokens)
    return {"B": batch, "S": tokens, "P": min(rows, limits.max_position or rows)}


def _plain(kernel: Kernel, rope: Rope, heads: Heads) -> Invocation[Any]:
    """Contiguous, and for all sizes."""
    gradient = Strides.CONTIGUOUS if kernel.capabilities.backward else None
    dtype, sizes = kernel.capabilities.dtypes[0], Sizes(1, 1, *heads)
    plain = Invocation(kernel.signature, rope, sizes, dtype, gradient=gradient)
    return resized(plain, {name: unknown(name) for name in size_names(kernel.signature)})


def _strided(kernel: Kernel, plain: Invocation[Any]) -> Iterator[Invocation[Any]]:
    """A result's gradient has the strides of its data."""
    signature = kernel.signature
    dense = kernel.capabilities.limits(signature).contiguous & set(signature.data)
    if dense == set(signature.data):
        return
    plain = replace(plain, others=tuple((name, Strides.CONTIGUOUS) for name in sorted(dense)))
    for strides in views_of(signature.layout):
        # With gradients, a kernel that works in place is handed a copy, which has no gaps.
        copied = signature.inplace and strides in (Strides.FUSED, Strides.SLICED)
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
        sizes = sizes_within(kernel, batch, tokens, _CACHE_ROWS if tokens > 7 else 11)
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
