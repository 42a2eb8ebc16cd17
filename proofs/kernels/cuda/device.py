"""The tensors that a CUDA kernel is handed. They have addresses, and the host cannot read them.

Their pages are protected, but while torch or the executor works on them. So host code that would
learn a value, and so make one call speak for no other, ends the process, and with it the proof.
"""

import ctypes
import mmap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from weakref import WeakSet

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.cuda import words
from ropespec.proofs.kernels.cuda.footprints import RunFootprint
from ropespec.proofs.kernels.cuda.words import (
    FLOAT_SIZES,
    UNWRITTEN,
    Byte,
    Lost,
    NoPolynomial,
    Positions,
    Word,
)
from ropespec.proofs.kernels.eager.memory import Memory, Symbolic, read
from ropespec.proofs.kernels.polynomial import UNDEFINED, Poly, Undefined, poly
from ropespec.proofs.kernels.slots import BySlot, Mappings

_LENGTHS = Lost("a length from cu_seqlens")

# Storages that held the inputs of earlier calls, or what came of them, and are still alive.
_spent: WeakSet[torch.UntypedStorage] = WeakSet()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]


class DeviceStorage:
    """One storage. Its own bytes are those of the call on zeros, and `memory` has it for all."""

    def __init__(self, tensor: Symbolic, positions: Positions, number: int) -> None:
        self.memory, self._positions, self.number = tensor.memory, positions, number
        source, dtype = tensor.twin.untyped_storage(), tensor.dtype.to_real()
        self.dtype = dtype
        self.size, self._kind = source.nbytes(), str(dtype).removeprefix("torch.")
        # A pointer to its end must not be one into the next.
        self._pages = mmap.mmap(-1, self.size + 1)
        self._whole = torch.frombuffer(self._pages, dtype=dtype, count=self.size // dtype.itemsize)
        self.storage = self._whole.untyped_storage()
        self.address = self.storage.data_ptr()
        ctypes.memmove(self.address, source.data_ptr(), self.size)
        self._bytes: list[Byte] | None = None  # during a launch
        self._written: dict[int, str] = {}  # the line that wrote each element, during a launch
        self.allow(False)

    def allow(self, allowed: bool) -> None:
        pages = ctypes.c_void_p(self.address), ctypes.c_size_t(self.size)
        if ctypes.pythonapi.mprotect(*pages, allowed * (mmap.PROT_READ | mmap.PROT_WRITE)):
            raise NotUnderstood("this machine cannot protect a tensor's memory")

    def view_like(self, model: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode(model.is_inference()):
            layout = model.storage_offset(), model.shape, model.stride()
            return torch.empty(0, dtype=model.dtype).set_(self.storage, *layout)

    @property
    def content(self) -> list[Byte]:
        """It may first be asked for between a real store and `write`, which then mends it."""
        if self._bytes is None:
            cells = self.memory.cells
            if cells is None:
                self._bytes = list(self._pages[: self.size])
            else:
                self._bytes = [byte for cell in cells for byte in self._word(cell)]
        return self._bytes

    def write(self, offset: int, word: Word, line: str) -> None:
        size = self._whole.itemsize
        self.content[offset : offset + len(word)] = word
        for element in range(offset // size, -(-(offset + len(word)) // size)):
            self._written[element] = line

    def settle(self) -> None:
        """Once a launch is over, what it wrote becomes elements again."""
        memory, size = self.memory, self._whole.itemsize
        if self._written and memory.cells is None:
            memory.cells, memory.lines = read(self._whole), np.full(len(self._whole), None)
        for element, line in self._written.items():
            assert memory.cells is not None and memory.lines is not None
            word = tuple(self.content[element * size : (element + 1) * size])
            memory.cells[element], memory.lines[element] = self._cell(word, line), line
        self._bytes, self._written = None, {}

    def _word(self, cell: Poly | Undefined | BySlot) -> Word:
        size = self._whole.itemsize
        if isinstance(cell, BySlot):
            table = np.array(cell.values).astype(self._kind)[:, None]
            return words.tabulated_words(table, [cell.token])[0]
        if not isinstance(cell, Poly):
            return (UNWRITTEN,) * size
        if self._kind in FLOAT_SIZES:
            return words.from_real(cell, self._kind)
        if self._whole.is_floating_point():
            return (Lost(f"an element of {self._kind}"),) * size
        if any(name.startswith("cu_seqlens") for name in cell.names):
            return (_LENGTHS,) * size
        return words.from_integer(cell, size)

    def _cell(self, word: Word, line: str) -> Poly | Undefined:
        try:
            if self._kind in FLOAT_SIZES:
                return words.cell_in(word, self._kind)
            if UNWRITTEN in word:
                return UNDEFINED
            if not self._whole.is_floating_point():
                return poly(self._positions.integer_in(word, self._whole.is_signed()))
        except NoPolynomial:
            pass
        lost = words.lost_in(word)
        what = lost.origin if lost else f"bits that are not those of one {self._kind}"
        raise NotUnderstood(f"the kernel stores {what} ({line})")


class DeviceMemory:
    """Serves one call."""

    def __init__(self, positions: Positions, mappings: Mappings) -> None:
        self.positions, self.mappings, self.footprint = positions, mappings, RunFootprint()
        self._allocations: dict[int, DeviceStorage] = {}  # by the id of each one's `memory`

    def handed(self, tensor: Symbolic) -> torch.Tensor:
        if not tensor.twin.untyped_storage().nbytes():
            return tensor.twin
        if id(tensor.memory) not in self._allocations:
            number, cells = len(self._allocations), tensor.memory.cells
            self._allocations[id(tensor.memory)] = DeviceStorage(tensor, self.positions, number)
            for at, cell in enumerate(() if cells is None or tensor.is_floating_point() else cells):
                if isinstance(cell, BySlot):
                    self.footprint.slots[number, at] = cell.token
        view = self._allocations[id(tensor.memory)].view_like(tensor.twin)
        with torch.inference_mode(view.is_inference()):
            return torch.Tensor._make_subclass(OnDevice, view)

    def number_of(self, memory: Memory) -> int:
        return self._allocations[id(memory)].number

    def traced(self, tensor: torch.Tensor) -> torch.Tensor:
        """Undoes `handed`. Any other tensor is a constant."""
        storage = tensor.untyped_storage()
        if (allocation := self.at(storage.data_ptr())) is None:
            return tensor
        if storage is not allocation.storage or tensor.dtype.to_real() != allocation.dtype:
            raise NotUnderstood("a tensor is made from the address of another")
        with torch.inference_mode(tensor.is_inference()):
            return Symbolic.of(allocation.view_like(tensor), allocation.memory)

    def depends(self, tensor: torch.Tensor) -> bool:
        """Whether it may hold what came of this call's inputs."""
        storage = tensor.untyped_storage()
        own = (each for each in self._allocations.values() if each.storage is storage)
        return storage in _spent or any(each.memory.cells is not None for each in own)

    def at(self, address: int) -> DeviceStorage | None:
        for allocation in self._allocations.values():
            if 0 <= address - allocation.address < allocation.size:
                return allocation
        if any(0 <= address - each.data_ptr() < each.nbytes() for each in _spent):
            raise NotUnderstood("the kernel keeps a tensor from an earlier call")
        return None

    @contextmanager
    def opened(self, memories: Iterable[Memory] | None = None) -> Iterator[None]:
        """By default, all of it."""
        keys = list(self._allocations) if memories is None else map(id, memories)
        allocations = [self._allocations[key] for key in keys]
        for allocation in allocations:
            allocation.allow(True)
        try:
            yield
        finally:
            for allocation in allocations:
                allocation.allow(False)

    @contextmanager
    def launching(self) -> Iterator[None]:
        with self.opened(), _disable_current_modes():
            yield
            for allocation in self._allocations.values():
                allocation.settle()

    def release(self) -> None:
        """A tensor that the kernel has kept is an ordinary one from now on."""
        for allocation in self._allocations.values():
            allocation.allow(True)
            if allocation.memory.cells is not None:
                _spent.add(allocation.storage)
