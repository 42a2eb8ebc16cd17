"""`Reach`: how far into its tensors the sampled launches of one dry run wrote."""

from dataclasses import dataclass, field

# A smaller tensor is a workspace or a table, and not the call's data.
_DATA_BYTES = 2**20


@dataclass
class Reach:
    # The addresses of the tensors that were written somewhere past their middle. A count that has
    # wrapped is less than half of the true one, or negative.
    tensors: set[int] = field(default_factory=set)
    cut_short: bool = False  # a sample ran out of steps, so it might have got further
    empty_grid: bool = False

    def note(self, address: int, size: int, offset: int) -> None:
        """Of a store at this offset into a tensor."""
        if size >= _DATA_BYTES and 2 * offset >= size:
            self.tensors.add(address)
