"""`Limits`: the calls that a kernel serves. It declares them, or shows them by what it declines."""

from dataclasses import dataclass, replace

from ropespec.spec.call.strides import Strides

# The most tokens in one call, unless a kernel says otherwise.
MAX_TOKENS = 2**22
# Of a vast cache: past 2^24, and still so few that a kernel can make a table of them.
_MOST_BLOCKS = 2**24 + 2**20


@dataclass(frozen=True)
class Limits:
    """None stands for no limit."""

    head_dims: tuple[int, ...] | None = None
    max_tokens: int = MAX_TOKENS  # in all rows together
    max_batch: int | None = None
    max_position: int | None = None  # every position is below it
    contiguous: frozenset[str] = frozenset()  # the parameters that are never strided
    max_slots: int | None = None  # of a KV cache

    # These cannot be declared.
    max_length: int | None = None  # the tokens of one row
    length_step: int = 1  # of which a row's length is a multiple
    heads: tuple[int, int] | None = None  # the only counts of query and key heads
    ungrouped: bool = False  # there are as many key heads as query heads

    def serves(self, head_dim: int) -> bool:
        return self.head_dims is None or head_dim in self.head_dims

    def largest_call(self, batch: int, tokens: int) -> tuple[int, int]:
        """The batch size and the length that come nearest to these. The length has priority."""
        longest = min(filter(None, [self.max_tokens, self.max_length, self.max_position]))
        tokens = min(-(-tokens // self.length_step) * self.length_step, longest)
        return min(batch, self.max_batch or batch, self.max_tokens // max(tokens, 1)), tokens


# The rows among which the tokens are shared, or None for one token in each; and the strides.
Shape = tuple[int | None, Strides]


@dataclass(frozen=True)
class DryRun:
    """The largest calls within a kernel's limits. A backend makes them on memory that holds
    nothing, and runs a few programs of each launch, to see whether an offset wraps."""

    limits: Limits
    heads: int
    kv_heads: int
    shapes: tuple[Shape, ...]
    others: tuple[Shape, ...]  # another case's. A limit that is called safe must suit them too.
    cache_elements: int = 0  # for a small call into a cache this large, in place of any shape
    wider: int = 1  # another case's cache has this many times the heads, and must be safe too

    def most_blocks(self, elements: int, slots: int) -> int:
        """Of the vast cache, given what one block holds."""
        by_slots = (self.limits.max_slots or 2**31) // slots
        return min(self.cache_elements // elements, by_slots, _MOST_BLOCKS)

    def sizes(self, rows: int | None, tokens: int) -> tuple[int, int]:
        """The batch size and the length of a call of at most this many tokens."""
        limits = replace(self.limits, max_tokens=tokens)
        if rows == 1:
            return limits.largest_call(1, tokens)
        length = max(tokens // min(rows, limits.max_batch or rows), 1) if rows else 1
        return limits.largest_call(tokens, length)
