"""The calls that a proof covers: a spread of heads and widths, or one model's."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, cycle, islice
from math import prod
from typing import Any

from ropespec.conformance.kernel import Kernel
from ropespec.oracle.cases.settings import Setting
from ropespec.oracle.stages.cache import blocks_for
from ropespec.oracle.suite.selection import settings_for
from ropespec.proofs.kernels.polynomial import unknown
from ropespec.proofs.kernels.sizes import resized, size_names
from ropespec.spec.call.invocation import Invocation, Sizes
from ropespec.spec.call.stages.cache import CacheWrite
from ropespec.spec.call.stages.norm import Norm
from ropespec.spec.call.strides import Strides
from ropespec.spec.config import Model
from ropespec.spec.rope import Rope
from ropespec.spec.validation import InputError
from ropespec.verification.served import Heads, Served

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
# A launcher chooses its kernel by the width and the dtype, so every dtype gets a real width.
_CUDA = {"d128": _FEW, "d64": (3, 1), "d80": (2, 1), "d64-r16": (2, 1), "d128-r96": (2, 1)}
_MANY = (32, 8)  # more than a block has threads for
_CACHE_ROWS = 71
# For a fused kernel, unless it declares its own.
_EPS = (1e-6, 1e-3)
_BLOCK_SIZES = (16, 12, 1)
_LATENTS = (96, 48)


def invocations_for(
    served: Served, model: Model | None
) -> tuple[list[Invocation[int]], list[Invocation[Any]]]:
    """Those for an eager function, at fixed shapes, and those for Triton."""
    small, large = _geometries(served, model, _EAGER)
    # Eager code is run for each choice of padding, which is too slow at 2 by 3 tokens.
    signature, write = served.kernel.signature, served.kernel.signature.stage(CacheWrite)
    length = 2 if write and write.padding and not signature.packed else 3
    at_shapes = _with_stages(served, list(_at_shapes(served, small, length)))
    for_all_sizes = _for_all_sizes(served.kernel, large)
    return list(dict.fromkeys(at_shapes)), list(dict.fromkeys(for_all_sizes))


def cuda_invocations(served: Served, model: Model | None) -> list[Invocation[int]]:
    spread, _ = _geometries(served, model, _CUDA)
    rope = spread[0][0]
    many = [_plain(served.kernel, rope, heads) for heads in served.heads(rope, _MANY)[:1]]
    wide = [resized(each, served.sizes(1, 2, 11)) for each in many]
    usual = list(_at_shapes(served, spread))
    # A launcher passes strides one by one, and may take the query's for the key's.
    sliced = (each for each in usual if each.strides == Strides.SLICED and not each.others)
    dense_key = (("k", Strides.CONTIGUOUS),)
    mixed = [replace(each, others=dense_key) for each in sliced if each.signature.takes("k")]
    return list(dict.fromkeys(_with_stages(served, [*usual, *mixed, *wide])))


def _with_stages(served: Served, calls: list[Invocation[int]]) -> Iterator[Invocation[int]]:
    """Each has the first eps, block size and latent. The second is repeated with the others."""
    signature = served.kernel.signature
    norm, write = signature.stage(Norm), signature.stage(CacheWrite)
    takes_eps, has_latent = signature.takes("eps"), signature.shared_key and signature.takes("v")
    usual_eps = ((norm.norm_eps,) if norm.norm_eps else _EPS) if norm and takes_eps else (None,)
    block_sizes = (write.block_sizes or _BLOCK_SIZES) if write else (1,)
    latents = (write.latent_dims or _LATENTS) if write and has_latent else (None,)
    choices: list[tuple[Any, ...]] = [usual_eps, block_sizes, latents]

    def staged(call: Invocation[int], choice: int = 0) -> Invocation[int]:
        eps, size, latent = (each[choice % len(each)] for each in choices)
        blocks = blocks_for(prod(call.extents.tokens), size) if write else 1
        sizes = replace(call.sizes, blocks=blocks, block_size=size, latent=latent)
        return replace(call, sizes=sizes, numbers=(("eps", eps),) if eps else ())

    yield from map(staged, calls)
    for choice in range(1, max(map(len, choices))):
        yield staged(calls[1], choice)
    strided = [name for name in signature.caches if name not in served.limits.contiguous]
    if write and strided:
        views = [(view, strided) for view in write.views] + [(Strides.ALTERNATE, strided[-1:])]
        for view, names in views:
            yield replace(staged(calls[1]), others=tuple((name, view) for name in names))


def _geometries(
    served: Served, model: Model | None, few: dict[str, Heads]
) -> tuple[list[tuple[Rope, Heads]], list[tuple[Rope, Heads]]]:
    """Those for fixed shapes, and those for all sizes."""
    kernel = served.kernel
    settings = settings_for(kernel.signature, kernel.capabilities, model, served.limits)
    if model:
        # Layers that differ only in their frequencies are handed the same kind of table.
        kinds = {(s.rope.head_dim, s.rope.rotary_dim, s.rope.axes, s.heads): s for s in settings}
        distinct = kinds.values() if kernel.signature.scope.given_table else settings
        large = [(setting.rope, setting.heads or _FEW) for setting in distinct]
        small = [(large[0][0], _FEW), *large]
    elif "default" not in kernel.capabilities.scalings:
        raise InputError('without "default" among its scalings it needs --model')
    else:
        small, large = (_spread(served, settings, named) for named in (few, _TRITON))
    small, large = (
        [(rope, heads) for rope, wanted in spread for heads in served.heads(rope, wanted)] or spread
        for spread in (small, large)
    )
    return small, large


def _spread(
    served: Served, settings: list[Setting], named: dict[str, Heads]
) -> list[tuple[Rope, Heads]]:
    """A kernel that declares its widths is proved at each of them, and at each head count."""
    if not served.limits.head_dims:
        by_name = {setting.name: setting.rope for setting in settings}
        return [(by_name[name], heads) for name, heads in named.items() if name in by_name]
    ropes = {(s.rope.head_dim, s.rope.rotary_dim): s.rope for s in reversed(settings)}
    widest_first = [ropes[widths] for widths in sorted(ropes, reverse=True)]
    first, *others = dict.fromkeys(named.values())
    pairs = zip(cycle(widest_first), chain([first], cycle(others)))
    return list(islice(pairs, max(len(widest_first), 1 + len(others))))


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
    for strides in signature.views:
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


def _at_shapes(
    served: Served, spread: list[tuple[Rope, Heads]], length: int = 3
) -> Iterator[Invocation[int]]:
    kernel, (rope, heads) = served.kernel, spread[0]

    def shaped(rope: Rope, heads: Heads, batch: int, tokens: int) -> Invocation[int]:
        sizes = served.sizes(batch, tokens, _CACHE_ROWS if tokens > 7 else 11)
        return resized(_plain(kernel, rope, heads), sizes)

    one, three = ((served.heads(rope, (n, n)) or [heads])[0] for n in (1, 3))
    yield shaped(rope, one, 1, 1)
    yield (plain := shaped(rope, heads, 2, length))
    yield from _strided(kernel, plain)
    yield from _retyped(kernel, plain)
    yield shaped(rope, heads, 3, 1)  # decoding
    yield shaped(rope, three, 3, 3)  # where axes can be confused
    # Past a common size of chunk, or for a fused kernel, whose proof costs more, of block.
    yield shaped(rope, one, 1, 19 if kernel.signature.stages else 67)
    for geometry in spread[1:]:
        yield shaped(*geometry, 2, length)
