"""The cache write: slots, what a cache holds beforehand, and how it is read afterwards."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases import draws
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Conditions
from ropespec.oracle.cases.limits import DryRun, Limits
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.evaluate.arrays import Integers
from ropespec.oracle.references import Output
from ropespec.oracle.references.chain import Given
from ropespec.oracle.rounding import numpy_dtype, round_to
from ropespec.oracle.stages.base import Feature, StageRules, with_staged
from ropespec.spec.call.parameters import CACHES
from ropespec.spec.call.stages.cache import CacheWrite
from ropespec.spec.call.strides import Strides
from ropespec.spec.storage.cache import CACHE_WRITE

_ORDER = Feature("slots", "slots that are taken to follow one another", ("scattered", "runs"))
_PADDING = Feature(
    "padding",
    "a write for a token whose slot is -1",
    ("none", "some", "tail"),
    ("all", "after-ends"),
)
_BLOCK_SIZES = (16, 12, 1, 64)
_LATENTS = (96, 512, 48)

# What a cache holds before the call recurs with this period, which divides no size.
_PERIOD = 1021
# A dry run's cache has this many heads, and reaches past 2^32 elements if it may.
_FAR_HEADS = 8
_FAR_ELEMENTS = 2**32 + 2**28


def cached(name: str) -> str:
    """The name of an output that is read back from a cache."""
    return f"cached {name}"


class CacheRules(StageRules[CacheWrite]):
    kind = CacheWrite

    @property
    def _block_size(self) -> Feature:
        purpose = "a block size that is hard-coded, or taken for a power of two"
        return Feature("block", purpose, self.stage.block_sizes or _BLOCK_SIZES)

    @property
    def _latent(self) -> Feature | None:
        if not (self.signature.shared_key and self.signature.takes("v")):
            return None
        return Feature("latent", "a latent of another width", self.stage.latent_dims or _LATENTS)

    def features(self) -> Sequence[Feature]:
        padding = _PADDING if self.stage.padding else None
        return tuple(filter(None, (self._block_size, _ORDER, padding, self._latent)))

    def probes(self, plain: Probe, limits: Limits, gradients: bool) -> Iterator[Probe]:
        plain = replace(plain, tokens=19, one_dtype=True)
        yield from super().probes(plain, limits, gradients)
        caches = self.signature.among(CACHES)

        def strided(name: str, purpose: str, strides: Strides, names: Sequence[str]) -> Probe:
            others = tuple((each, strides) for each in names)
            return replace(plain, name=name, purpose=purpose, conditions=Conditions(others=others))

        for view in self.stage.views:
            yield strided(f"cache-{view}", "a cache that is taken for contiguous", view, caches)
        if len(caches) > 1:
            purpose = "K's strides used for the cache of V"
            yield strided("cache-strides-differ", purpose, Strides.ALTERNATE, ["v_cache"])
        # Real caches have some 1,024 elements in a slot.
        if (limits.max_slots or np.inf) * 1024 > 2**31:
            purpose = "an int32 offset, which wraps in a cache of more than 2^31 elements"
            yield strided("cache-spread", purpose, Strides.SPREAD, caches)
        yield from self._vast_probes(plain, limits)

    def _vast_probes(self, plain: Probe, limits: Limits) -> Iterator[Probe]:
        far = DryRun(limits, *(limits.heads or (_FAR_HEADS, _FAR_HEADS)), (), (), _FAR_ELEMENTS)
        probe = plain if limits.heads else replace(plain, heads=_FAR_HEADS, kv_heads=_FAR_HEADS)
        probe = replace(probe, name="far-slots", purpose="offsets across a vast cache", dry_run=far)
        yield probe
        if not (limits.heads or self.signature.shared_key):
            purpose = "a slot's number that passes through float32, which is exact only up to 2^24"
            heads = 1 if limits.ungrouped or len(self.signature.rotated) == 1 else _FAR_HEADS
            far = replace(far, heads=heads, kv_heads=1, wider=_FAR_HEADS)
            probe = replace(probe, heads=heads, kv_heads=1, dry_run=far)
            yield replace(probe, name="many-slots", purpose=purpose)
        # The smallest size gives the most blocks, and only a power of two can be shifted by.
        usual, *others = sizes = self._block_size.values
        uneven = [size for size in others if size.bit_count() > 1]
        for size in sorted({min(sizes), *uneven[:1]} - {usual}):
            purpose = "a block's number or size that goes wrong only in a vast cache"
            choices = ((self._block_size.name, size),)
            yield replace(probe, name=f"far-block-{size}", purpose=purpose, choices=choices)

    def draw(self, case: Case, inputs: Inputs) -> Inputs:
        rows, _, tokens, _ = inputs.data[self.signature.rotated[0]].shape
        if latent := self._latent:
            drawn = draws.uniform(f"{case.id}/latent", (rows, 1, tokens, latent.of(case)))
            if case.probe.conditions.strides == Strides.EXPANDED:
                drawn = drawn[:1].repeat(rows, 0)
            inputs = replace(inputs, data={**inputs.data, "v": round_to(drawn, case.format)})
        block_size = self._block_size.of(case)
        blocks = blocks_for(rows * tokens, block_size)
        slots = _slots(case, rows * tokens, blocks, block_size)
        inputs = with_staged(
            inputs, slots=slots if self.signature.packed else slots.reshape(rows, tokens)
        )
        sizes = replace(
            inputs.sizes(0, 0),
            heads=case.probe.heads,
            kv_heads=case.probe.kv_heads,
            blocks=blocks,
            block_size=block_size,
        )
        operands, caches = case.invocation(sizes).operands(), {}
        for name in self.signature.caches:  # finite and not 0, so that nearly any write shows
            pattern = 2 + draws.uniform(f"{case.id}/{name}", (_PERIOD,))
            pattern = pattern.astype(np.float32).astype(numpy_dtype(operands[name].dtype))
            caches[name] = np.resize(pattern, operands[name].shape)
        return with_staged(inputs, **caches)

    def outputs(self, inputs: Inputs, outputs: dict[str, Output]) -> dict[str, Output]:
        slots = np.atleast_2d(inputs.staged["slots"])
        live = slots >= 0
        mask = None if live.all() else live
        # The V of a packed projection must be unchanged in padded tokens too.
        found = {n: each if n == "v" else replace(each, live=mask) for n, each in outputs.items()}
        for name in self.signature.cached:
            output = replace(outputs[name], name=cached(name), live=mask, slots=slots)
            if name == "v":
                output = replace(
                    output, reference=Given(inputs.data[name], inputs.format, CACHE_WRITE)
                )
            found[output.name] = output
        return found

    def claims(self) -> Iterable[str]:
        yield from ["padding"] * self.stage.padding
        # A kernel that declines the usual size would be left with hardly any cases.
        yield from (f"block_sizes {size}" for size in self.stage.block_sizes or _BLOCK_SIZES[:1])
        if self._latent:
            yield from (f"latent_dims {width}" for width in self.stage.latent_dims or _LATENTS[:1])

    def claims_of(self, case: Case) -> Iterable[str]:
        yield from ["padding"] * (_PADDING.of(case) != "none")
        yield f"block_sizes {self._block_size.of(case)}"
        yield from [f"latent_dims {self._latent.of(case)}"] if self._latent else ()

    def untested(self) -> Iterable[str]:
        yield from ["slots of -1"] * (not self.stage.padding)
        for what, sizes in (
            ("blocks", self.stage.block_sizes),
            ("latents", self.stage.latent_dims),
        ):
            yield from [f"{what} other than of {', '.join(map(str, sizes))}"] if sizes else ()


def blocks_for(tokens: int, block_size: int) -> int:
    """Those of a call's cache, which has some to spare."""
    return -(-tokens // block_size) + 3


def _slots(case: Case, tokens: int, blocks: int, block_size: int) -> Integers:
    if isinstance(_ORDER.of(case), tuple):  # a counterexample's own
        return np.array(_ORDER.of(case), np.int64)
    seed, size = f"{case.id}/slots", blocks * block_size
    padding = _PADDING.of(case)
    if _ORDER.of(case) == "runs":  # as a block table gives them, from the middle of a block
        table = draws.shuffled(seed, np.arange(blocks))
        order = (table[:, None] * block_size + np.arange(block_size)).ravel()[block_size // 3 :]
    else:
        order = draws.shuffled(seed, np.arange(1, size - 1))
        # A slot of -1 is most often taken for the first or the last, so padding leaves those free.
        if padding == "none":
            order = draws.shuffled(f"{seed}/ends", np.append([size - 1, 0], order)[:tokens])
    if padding == "after-ends":  # even a write of what those slots held undoes their tokens'
        order = np.append([size - 1, 0], order[order % (size - 1) > 0])
    place = np.arange(tokens)
    is_padding = {
        "none": place < 0,
        "some": (draws.below(f"{seed}/padding", (tokens,), 3) == 0) & (place > 1) | (place == 1),
        "tail": place > tokens * 2 // 3,
        "all": place >= 0,
        "after-ends": place > tokens // 2,
    }[padding]
    return np.where(is_padding, -1, order[:tokens])


def by_slot(inputs: Inputs, name: str, cache: NDArray[Any]) -> NDArray[Any]:
    """A view with the axes block and entry, and then those that run through heads and channels."""
    stage = inputs.signature.stage(CacheWrite)
    assert stage is not None
    return np.moveaxis(cache, stage.entry_axis if name in CACHES else 1, 1)
