"""Mistakes in what a fused kernel writes to its cache, and where; and in what it does to V."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate
from ropespec.conformance.diagnosis.mistake import Condition, Mistake, Unrotated
from ropespec.oracle.evaluate.arrays import Integers
from ropespec.spec.call.stages.norm import Norm

Entries = Mapping[str, Estimate]

SKIP_PADDING = "write nothing for a token whose slot is below 0"
DIVIDE_SLOT = "take the block size from the cache, and use slot // block_size and slot % block_size"
# Those that kernels are written for.
_BLOCK_SIZES = (16, 32, 64)


def _writes(context: CallContext) -> bool:
    return bool(context.signature.cached)


def _misplacing(
    id: str, summary: str, fix: str, change: Callable[[CallContext, Integers], Integers]
) -> Mistake:
    def slots(context: CallContext, name: str, given: Integers) -> Integers:
        return change(context, given)

    return Mistake(f"cache-write.{id}", summary, fix, when=_writes, slots=slots)


def _padding() -> Iterator[Mistake]:
    yield _misplacing(
        "padding-written",
        "a token whose slot is -1 is written to the cache's last slot",
        SKIP_PADDING,
        lambda context, slots: slots % context.slot_count,
    )
    yield _misplacing(
        "padding-written",
        "a token whose slot is -1 is written to slot 0",
        SKIP_PADDING,
        lambda context, slots: slots.clip(0),
    )
    yield _misplacing(
        "padding-written",
        "a token whose slot is -1 is written to the end of the first block",
        SKIP_PADDING,
        lambda context, slots: np.where(slots < 0, context.block_size - 1, slots),
    )
    yield _misplacing(
        "slot-zero",
        "slot 0 is taken for padding, and is not written",
        "skip only slots below 0",
        lambda context, slots: np.where(slots > 0, slots, -1),
    )
    yield _misplacing(
        "stops-at-padding",
        "no token is written after the first whose slot is -1",
        "skip that token, and go on: padding need not come last",
        lambda context, slots: np.where((slots < 0).cumsum().reshape(slots.shape), -1, slots),
    )


def _addresses() -> Iterator[Mistake]:
    def split(
        parts: Callable[[Integers, int], tuple[Integers, Integers]],
        context: CallContext,
        slots: Integers,
    ) -> Integers:
        block, entry = parts(slots, context.block_size)
        return np.where(slots < 0, -1, block * context.block_size + entry)

    for parts in (
        lambda slots, size: (slots // size, slots & size - 1),
        lambda slots, size: (slots >> size.bit_length() - 1, slots & size - 1),
    ):
        summary = "the block size is taken for a power of two"
        yield _misplacing("block-size", summary, DIVIDE_SLOT, partial(split, parts))
    for fixed in _BLOCK_SIZES:
        yield _misplacing(
            "block-size",
            f"a slot is split as if blocks had {fixed} entries",
            f"{DIVIDE_SLOT}; or declare block_sizes=({fixed},)",
            partial(split, lambda slots, size, fixed=fixed: divmod(slots, fixed)),  # type: ignore[misc]
        )
    yield _misplacing(
        "token-for-slot",
        "each token is written to the slot with its own index",
        "load each token's slot from slots",
        lambda context, slots: np.where(slots < 0, -1, np.arange(slots.size).reshape(slots.shape)),
    )
    for noun, names in (("K", ("x", "k")), ("V", ("v",))):
        yield Mistake(
            "cache-write.unwritten",
            f"{noun} never reaches the cache",
            "store it in the cache that was passed; a copy must be copied back",
            when=_writes,
            slots=lambda context, name, slots, names=names: (  # type: ignore[misc]
                np.full_like(slots, -1) if name in names else slots
            ),
        )


def _contents() -> Iterator[Mistake]:
    def caching(
        id: str,
        summary: str,
        fix: str,
        when: Condition,
        change: Callable[[CallContext, Unrotated, Entries], Entries],
    ) -> Mistake:
        return Mistake(f"cache-write.{id}", summary, fix, when=when, cached=change)

    def key(context: CallContext) -> str:
        return context.signature.rotated[-1]

    fix = "write the key after its norm and its rotation"
    yield caching(
        "key-unrotated",
        "the key is cached as it came in, unrotated",
        fix,
        _writes,
        lambda context, _, done: {
            **done,
            key(context): Estimate.exactly(context.data[key(context)]),
        },
    )
    yield caching(
        "key-unrotated",
        "the key is cached after its norm, but unrotated",
        fix,
        lambda context: _writes(context) and bool(context.signature.stage(Norm)),
        lambda context, unrotated, done: {**done, key(context): unrotated(key(context))},
    )
    for how, kept in (
        ("as it came in", lambda context, _: Estimate.exactly(context.data["k"])),
        ("after its norm, but unrotated", lambda context, unrotated: unrotated("k")),
    ):
        yield Mistake(
            "cache-write.key-not-returned",
            f"the rotated key goes to the cache alone, and the caller's k is left {how}",
            'store it in k too, or declare key="cached"',
            when=lambda context: _writes(context) and "k" in context.signature.returned,
            returned=lambda c, raw, done, kept=kept: {**done, "k": kept(c, raw)},  # type: ignore[misc]
        )
    yield caching(
        "swapped",
        "K and V go to each other's caches",
        "write K to k_cache, and V to v_cache",
        lambda context: context.signature.takes("v_cache"),
        lambda context, _, done: {"k": done["v"], "v": done["k"]},
    )

    def key_first(context: CallContext, unrotated: Unrotated, done: Entries) -> Entries:
        k, v = done["k"], done["v"]
        value, budget = np.c_[k.value, v.value], np.c_[k.budget, v.budget]
        entry = Estimate(value, budget, np.c_[k.uninformative, v.uninformative])
        latent = v.value.shape[-1]
        return {
            "v": entry.gathered(lambda part: part[..., :latent]),
            "k": entry.gathered(lambda part: part[..., latent:]),
        }

    yield caching(
        "swapped",
        "an entry holds the rotated key first, and then the latent",
        "put the latent first",
        lambda context: context.signature.cached.get("v") == "k_cache",
        key_first,
    )


def _values() -> Iterator[Mistake]:
    def has_values(context: CallContext) -> bool:
        return bool(context.signature.stages) and "v" in context.data

    def has_norm(context: CallContext) -> bool:
        return has_values(context) and bool(context.signature.stage(Norm))

    rotated = Mistake(
        "kv-shift-or-double-rotation.values",
        "you rotate the values too",
        "leave V as it is: only the heads of q and k are normalised and rotated",
        when=has_values,
        turns_values=True,
    )
    yield rotated
    summary = "you normalise and rotate the values, as if they were keys"
    yield replace(rotated, summary=summary, when=has_norm, norms_values=True)
    summary = "you normalise the values, with k's weight"
    yield Mistake("qk-norm.values", summary, rotated.fix, when=has_norm, norms_values=True)


MISTAKES = (*_padding(), *_addresses(), *_contents(), *_values())
