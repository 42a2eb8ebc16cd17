"""Lays a kernel's arguments out in memory, between guards that show a stray write."""

import math
import mmap
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from ropespec.conformance.finding import Violation
from ropespec.conformance.kernel import Unsupported
from ropespec.conformance.tensors import to_torch
from ropespec.oracle.cases.call import DATA
from ropespec.spec.rotation import INPUTS

# Elements on each side of a tensor. A multiple of 64 keeps the alignment that vector loads need.
_GUARD = 1024
# What a slice leaves out along each axis: also enough to keep rows aligned.
_MARGIN = 8
# Without MAP_NORESERVE, which Python 3.11 does not name, Linux maps no more than its memory.
_LAZILY = {"flags": mmap.MAP_PRIVATE | 0x4000} if sys.platform == "linux" else {}


@dataclass(frozen=True)
class Buffer:
    """Memory that holds one argument, or several that are views of one projection."""

    memory: torch.Tensor  # flat, or one guarded row for each slice of a tensor that is spread
    views: Mapping[str, torch.Tensor]
    original: torch.Tensor

    def damage(self, writable: tuple[str, ...]) -> Violation | None:
        now, before = _bits(self.memory), _bits(self.original)
        if torch.equal(now, before):
            return None
        changed = now != before
        for name, view in self.views.items():
            own = self._own(changed, view)
            if name not in writable and own.any():
                advice = "; declare inplace=True if that is meant" if name in DATA else ""
                return Violation(INPUTS.id, f"the kernel changed its argument {name}{advice}")
            own.fill_(False)
        if changed.any():
            return Violation(INPUTS.id, f"the kernel wrote outside {' and '.join(self.views)}")
        return None

    def refilled(self, tensor: torch.Tensor) -> "Buffer | None":
        """The same tensor object with new values, if they fit."""
        (view,) = self.views.values()
        if (view.shape, view.dtype) != (tensor.shape, tensor.dtype) or self.damage(()):
            return None
        view.copy_(tensor)
        self.original.copy_(self.memory)
        return self

    def _own(self, marks: torch.Tensor, view: torch.Tensor) -> torch.Tensor:
        """The marks of a view's elements. Marks leave out the gaps between rows."""
        strides = list(view.stride())
        if self.memory.dim() == 2:
            strides[strides.index(self.memory.stride(0))] = marks.stride(0)
        return marks.as_strided(view.shape, strides, view.storage_offset())


def lay_out(
    inputs: Mapping[str, NDArray[Any]],
    layout: str,
    memory: str,
    device: torch.device,
    kept: dict[str, Buffer] | None = None,
) -> list[Buffer]:
    """Only the data is ever strided, and never along its channels, as in real engines.

    `kept` holds the positions and tables of the last call, to be overwritten where they fit.
    """
    kept = {} if kept is None else kept
    tensors = {name: to_torch(array) for name, array in inputs.items()}
    data = {name: tensors.pop(name) for name in DATA if name in tensors}
    for name, tensor in tensors.items():
        reused = kept[name].refilled(tensor) if name in kept else None
        kept[name] = reused or _separate(name, tensor, "contiguous", device)
    buffers = [kept[name] for name in tensors]
    if memory == "fused":
        return [*buffers, _fused(data, layout, device)]
    if memory.startswith("spread"):
        axis = layout.index("h") if memory == "spread-heads" else 0
        reach = 2**32 if memory == "spread-far" else 2**31
        return buffers + [_spread(name, data[name], axis, reach, device) for name in data]
    return buffers + [_separate(name, tensor, memory, device) for name, tensor in data.items()]


def _guarded(
    like: torch.Tensor, shape: list[int], device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Flat memory, and a tensor in the middle of it. A stray read of floats gives NaN."""
    count = torch.Size(shape).numel()
    fill = torch.nan if like.is_floating_point() or like.is_complex() else 0
    memory = torch.full((count + 2 * _GUARD,), fill, dtype=like.dtype, device=device)
    return memory, memory[_GUARD : _GUARD + count].view(shape)


def _separate(name: str, tensor: torch.Tensor, memory: str, device: torch.device) -> Buffer:
    shape = list(tensor.shape)
    if memory == "transposed":  # the two axes before the channels change places
        shape[-3], shape[-2] = shape[-2], shape[-3]
        flat, whole = _guarded(tensor, shape, device)
        view = whole.transpose(-3, -2)
    elif memory == "sliced":
        margins = [1] * (len(shape) - 1) + [_MARGIN]
        flat, whole = _guarded(tensor, [n + m for n, m in zip(shape, margins, strict=True)], device)
        view = whole[tuple(slice(margin, None) for margin in margins)]
    else:
        flat, view = _guarded(tensor, shape, device)
    view.copy_(tensor)
    return Buffer(flat, {name: view}, flat.clone())


def _fused(data: Mapping[str, torch.Tensor], layout: str, device: torch.device) -> Buffer:
    """Token-major rows that hold every tensor's heads side by side, and one more head."""
    swap = layout == "bhsd"
    rows = {name: tensor.transpose(1, 2) if swap else tensor for name, tensor in data.items()}
    widths = [tensor.shape[-2] * tensor.shape[-1] for tensor in rows.values()]
    first = next(iter(rows.values()))
    flat, whole = _guarded(first, [*first.shape[:-2], sum(widths) + first.shape[-1]], device)
    views, start = {}, 0
    for (name, tensor), width in zip(rows.items(), widths, strict=True):
        view = whole[..., start : start + width].view(tensor.shape).copy_(tensor)
        views[name] = view.transpose(1, 2) if swap else view
        start += width
    return Buffer(flat, views, flat.clone())


def _spread(name: str, tensor: torch.Tensor, axis: int, reach: int, device: torch.device) -> Buffer:
    """Slices along one axis lie so far apart that the last starts past `reach` elements.

    They are what a kernel sees of a dense tensor of that size, whose stride still fits an int32.
    """
    slices = tensor.movedim(axis, 0)
    count, size = len(slices), slices[0].numel()
    if (count - 1) * 2**31 <= reach:
        return _separate(name, tensor, "contiguous", device)
    stride = _GUARD * math.ceil(reach / (count - 1) / _GUARD)
    width = size + 2 * _GUARD
    flat = untouched([(count - 1) * stride + width], tensor.dtype, device)
    rows = flat.as_strided((count, width), (stride, 1)).fill_(torch.nan)
    view = rows[:, _GUARD:-_GUARD].view(slices.shape).copy_(slices).movedim(0, axis)
    return Buffer(rows, {name: view}, rows.clone())


def untouched(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """On the CPU it reads as zeros, and takes memory only where it is written."""
    size = math.prod(shape) * dtype.itemsize
    try:
        if device.type == "cpu":
            return torch.frombuffer(mmap.mmap(-1, size, **_LAZILY), dtype=dtype).view(*shape)
        # torch.empty may be set to fill its memory.
        storage = torch.UntypedStorage(size, device=device)  # type: ignore[no-untyped-call]
    except (OSError, torch.cuda.OutOfMemoryError):
        raise Unsupported(f"this machine cannot map {size / 2**30:.0f} GiB at once") from None
    return torch.empty(0, dtype=dtype, device=device).set_(storage).view(*shape)


def _bits(memory: torch.Tensor) -> torch.Tensor:
    """As integers, so that a NaN equals itself."""
    return memory.detach().view(getattr(torch, f"int{8 * memory.itemsize}"))
