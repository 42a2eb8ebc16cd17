"""`Caches`: a case's call again, with caches of another size and the tokens' slots moved."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ropespec.conformance import frameworks
from ropespec.conformance.backends.base import Trace
from ropespec.conformance.frameworks.base import Array, Framework
from ropespec.oracle.cases.limits import DryRun
from ropespec.spec.call.parameters import CACHES
from ropespec.spec.call.stages.cache import CacheWrite

# What earlier tokens have left in a cache. No token's values or scales are all this.
_EARLIER = 3
# An empty cache of some shape, in place of one of the case's own.
Zeros = Callable[[Array, tuple[int, ...]], Array]


@dataclass(frozen=True)
class Caches:
    trace: Trace
    plan: DryRun

    @cached_property
    def framework(self) -> Framework:
        framework = frameworks.owner_of(self.trace.arguments["slots"])
        assert framework is not None
        return framework

    @cached_property
    def block_elements(self) -> tuple[int, ...]:
        """Of each cache of data."""
        names = self.trace.case.signature.among(CACHES)
        return tuple(math.prod(self.trace.arguments[name].shape[1:]) for name in names)

    @property
    def safe(self) -> int:
        """The most blocks whose offsets an int32 holds."""
        # In JAX and MLX it must also hold the length of the axis, which is one more.
        elements = 2**31 - 1 if self.framework.traces else 2**31
        return elements // max(self.block_elements)

    def advised_slots(self, blocks: int) -> int:
        """The `max_slots` to declare, if this many blocks are known to be served."""
        return blocks // self.plan.wider * self.trace.sizes.block_size

    def sizes_to_try(self) -> list[int]:
        """In blocks, from the largest: a kernel may refuse one, or index each in its own way."""
        most = self.plan.most_blocks(min(self.block_elements), self.trace.sizes.block_size)
        # In exactly 2^32 elements, an offset that wraps below 0 counts back to the right place.
        most -= any(most * each == 2**32 for each in self.block_elements)
        just_over, just_under = self.safe * 17 // 16, self.safe - 1
        return [most, *(each for each in (just_over, just_under) if each < most)]

    def described(self, blocks: int) -> str:
        size = self.trace.sizes.block_size
        elements = min(self.block_elements) // size
        slots = f"{blocks * size:,} slots, of {elements:,} elements each"
        return f"a cache of {slots}, in blocks of {size}"

    def shapes(self, blocks: int) -> dict[str, tuple[int, ...]]:
        given = self.trace.arguments
        return {name: (blocks, *given[name].shape[1:]) for name in self.trace.case.signature.caches}

    def arguments(self, blocks: int, zeros: Zeros, skipped: int | None = None) -> dict[str, Array]:
        """The case's own blocks come after `skipped` others, and by default last."""
        given, sizes, framework = self.trace.arguments, self.trace.sizes, self.framework
        skipped = blocks - sizes.blocks if skipped is None else skipped
        slots = framework.to_numpy(given["slots"])
        moved = {n: framework.to_numpy(given[n]).copy() for n in self.trace.case.signature.data}
        moved["slots"] = np.where(slots >= 0, slots + skipped * sizes.block_size, slots)
        return {
            **given,
            **{name: framework.beside(given[name], array) for name, array in moved.items()},
            **{name: zeros(given[name], shape) for name, shape in self.shapes(blocks).items()},
        }

    def in_use(self, blocks: int, zeros: Zeros) -> dict[str, Array]:
        """The arguments, with earlier tokens in the last blocks, which a copy must keep."""
        arguments = self.arguments(blocks, zeros)
        for name in self.trace.case.signature.caches:
            arguments[name][-self.trace.sizes.blocks :] = _EARLIER
        return arguments

    def filled_by(self, zeros: Callable[..., Any]) -> Zeros:
        """From a function like `np.zeros`."""
        framework = self.framework
        return lambda own, shape: framework.beside(own, zeros(shape, framework.to_numpy(own).dtype))

    def call(self, arguments: dict[str, Array]) -> Any:
        assert self.trace.call is not None
        return self.trace.call(arguments)

    def hold_the_tokens(self, arguments: dict[str, Array], returned: Any) -> bool:
        """Whether a call has changed caches `in_use` in just the case's own slots."""
        case, sizes = self.trace.case, self.trace.sizes
        names, results = (
            case.signature.caches,
            case.invocation(sizes).results_in(returned, arguments),
        )
        slots = frameworks.to_numpy(self.trace.arguments["slots"])
        stage = case.signature.stage(CacheWrite)
        assert stage is not None
        expected, arrived = sorted(slots[slots >= 0].tolist()), []
        for name, cache in zip(names, results[-len(names) :], strict=True):
            last = frameworks.to_numpy(cache[-sizes.blocks :])
            by_slot = np.moveaxis(last, stage.entry_axis if name in CACHES else 1, 1)
            entries = by_slot.astype(np.float32).reshape(sizes.blocks * sizes.block_size, -1)
            earlier = np.float32(_EARLIER).astype(last.dtype).astype(np.float32)
            arrived.append(np.flatnonzero((entries != earlier).any(-1)).tolist() == expected)
        return all(arrived)
