"""The memory that a launch may touch, in the form in which the runtime checks it."""

from dataclasses import dataclass

import torch

from ropespec.conformance.backends.cuda.abi import Region


@dataclass(frozen=True)
class Area:
    name: str
    region: Region
    tensor: torch.Tensor | None = None

    def distance(self, address: int) -> int:
        """In bytes, and 0 anywhere between its first and its last."""
        begin = self.region.begin
        return int(max(begin - address, address - (begin + self.region.span - 1), 0))

    def holds_unwrapped(self, address: int) -> bool:
        """Whether a stray address is an element's, with 2^32 lost from its offset."""
        if self.tensor is None:
            return False
        lost = address < self.region.begin <= address + 2**31 * self.tensor.element_size()
        return lost and not self.distance(address + 2**32 * self.tensor.element_size())

    def overlaps(self, other: "Area") -> bool:
        return not self.distance(other.region.begin) or not other.distance(self.region.begin)


def dense(begin: int, size: int, shared: bool = False, constant: bool = False) -> Region:
    return Region(begin=begin, span=size, run=size, shared=shared, constant=constant)


def elements_of(tensor: torch.Tensor) -> Region:
    """Its own elements, not its storage. A view that overlaps itself is given its whole span."""
    item = tensor.element_size()
    run = span = item if tensor.numel() else 0
    axes: list[tuple[int, int]] = []
    for stride, count in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if not (span and stride and count > 1):
            continue
        stride *= item
        joins = stride < span or (stride == span and not axes)
        span += stride * (count - 1)
        if joins:
            run, axes = span, []
        else:
            axes.insert(0, (stride, count))
    strides, counts = zip(*axes, strict=True) if axes else ((), ())
    return Region(tensor.data_ptr(), span, run, len(axes), counts, strides)
