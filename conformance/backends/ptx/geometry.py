"""The shape of a launch, and CUDA's limits on it."""

from dataclasses import dataclass
from math import prod

from ropespec.conformance.finding import Violation
from ropespec.spec.storage.memory import GRID, GRID_LIMITS
from ropespec.spec.validation import InputError, listed, whole

# Shared memory for a block: the most on sm_90, and what it has unless it asks for more.
SHARED_BYTES = 227 * 1024
_DEFAULT_SHARED_BYTES = 48 * 1024
_BLOCK_LIMITS = (1024, 1024, 64)
_BLOCK_THREADS = 1024


@dataclass(frozen=True)
class Geometry:
    grid: tuple[int, ...]  # three sizes
    block: tuple[int, ...]
    shared_bytes: int  # dynamic
    shared_request: int  # the kernel's max_dynamic_shared_size_bytes, or 0

    @classmethod
    def of(cls, grid: object, block: object, shared_mem: object, request: object) -> "Geometry":
        return cls(
            _sizes("grid", grid),
            _sizes("block", block),
            whole("shared_mem", shared_mem, 0),
            whole("max_dynamic_shared_size_bytes", request, 0, SHARED_BYTES),
        )

    def violation(self) -> Violation | None:
        for name, sizes, limits in (
            ("grid", self.grid, GRID_LIMITS),
            ("block", self.block, _BLOCK_LIMITS),
        ):
            for axis, size, limit in zip("xyz", sizes, limits, strict=True):
                if size > limit:
                    return Violation(GRID.id, f"{name}.{axis} is {size:,}; CUDA allows {limit:,}")
        if not 1 <= (threads := prod(self.block)) <= _BLOCK_THREADS:
            allowed = f"CUDA allows 1 to {_BLOCK_THREADS:,}"
            return Violation(GRID.id, f"a block has {threads:,} threads; {allowed}")
        return self.shared_violation(0)

    def shared_violation(self, static_bytes: int) -> Violation | None:
        limit = _DEFAULT_SHARED_BYTES
        if self.shared_request:
            limit = min(static_bytes + self.shared_request, SHARED_BYTES)
        if (used := static_bytes + self.shared_bytes) <= limit:
            return None
        return Violation(
            GRID.id,
            f"a block has {used:,} bytes of shared memory; the limit is {limit:,} "
            "(see max_dynamic_shared_size_bytes)",
        )


def _sizes(name: str, sizes: object) -> tuple[int, ...]:
    values = listed(name, sizes)
    if not 1 <= len(values) <= 3:
        raise InputError(f"{name} must have one to three sizes, not {len(values)}")
    return (*(whole(f"a size of the {name}", value, 0, 2**63) for value in values), 1, 1)[:3]
