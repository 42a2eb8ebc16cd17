"""`LaunchMemory`: a launch's address space. It checks each access, and records it for `races`.

Each area is moved to a window of its own, far from all others. So an address shows the area that
its pointer came from, even when it has strayed far outside.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from ropespec.conformance.backends.launch_sample import LaunchSample
from ropespec.conformance.backends.ptx.affine import Affine, extremes, footprint
from ropespec.conformance.backends.ptx.areas import (
    Area,
    Global,
    MemoryAccess,
    Parameter,
    Private,
)
from ropespec.conformance.backends.ptx.buffers import TensorView
from ropespec.conformance.backends.ptx.faults import BrokenRule
from ropespec.conformance.backends.ptx.lanes import EVERY, ActiveThreads, first, narrowed
from ropespec.conformance.backends.ptx.module import PtxModule, plain_name
from ropespec.conformance.backends.ptx.syntax import Array, Variable
from ropespec.conformance.finding import Unavailable
from ropespec.spec.storage.memory import BOUNDS, OVERFLOW

# Window n is centred on n times two to this power. Window 0 has the process's real addresses.
GENERIC, SHARED = 52, 20  # an address in the shared state space must fit in 32 bits
_LOWEST_REAL_ADDRESS = 2**22
_INT64 = np.dtype(np.int64)


def window_of(address: Any, bits: int) -> Any:
    return (address + (1 << bits - 1)) >> bits


def converted(address: Array, source: int, target: int) -> Array:
    """Between the shared state space and generic addresses."""
    window = window_of(address, source)
    return address - (window << source) + (window << target)


@dataclass(slots=True)
class Request:
    """An access that is yet to be checked."""

    lanes: ActiveThreads
    addresses: Array | Affine  # int64
    bits: int  # GENERIC or SHARED
    dtype: np.dtype[Any]
    count: int = 1  # of the elements in a vector

    @property
    def width(self) -> int:
        return self.dtype.itemsize * self.count

    @property
    def each_address(self) -> Array:
        addresses = self.addresses
        return addresses.array(_INT64) if isinstance(addresses, Affine) else addresses


class LaunchMemory:
    def __init__(
        self,
        module: PtxModule,
        parameters: Mapping[Variable, bytes],
        buffers: Sequence[TensorView],
        shared_bytes: int,
        sample: LaunchSample | None,
    ) -> None:
        self._module, self._parameters, self._sample = module, parameters, sample
        self._buffers = [buffer for buffer in buffers if buffer.end > buffer.address]
        self._shared_bytes = shared_bytes
        self.written: set[Area] = set()
        self.areas: list[Area] = []  # that of window 1 is the first
        self._windows: dict[object, int] = {}  # by variable, or by allocation
        self._moved_parameters: dict[Variable, bytes] = {}
        # Whether it has used an address that no parameter gave it, such as a variable's.
        self.follows_pointers = False
        # Is told of an area before each store to it.
        self.before_store: Callable[[Area], None] = lambda area: None
        # Is told of each access that may race, and says whether to record it.
        self.is_kept: Callable[[Area, MemoryAccess], bool] = lambda area, access: True

    def address_of(self, variable: Variable, bits: int) -> int:
        """In 32 bits, any state space has windows like those of shared memory."""
        address: Any = self._address_of(variable)
        is_narrowed = bits == 32 and variable.space != "shared"
        return int(converted(address, GENERIC, SHARED) if is_narrowed else address)

    def _address_of(self, variable: Variable) -> int:
        if variable.space in ("global", "const"):
            self.follows_pointers = True
            return self._moved(self._module.variable(variable.name).ctypes.data)
        key = variable if variable.size else "dynamic"
        if key not in self._windows:
            self._add(key, self._area_for(variable))
        return self._windows[key] << (SHARED if variable.space == "shared" else GENERIC)

    def bytes_of(self, parameter: Variable) -> bytes:
        """With its pointers moved to their windows."""
        if parameter not in self._moved_parameters:
            value = self._parameters[parameter]
            count = len(value) // 8
            words = map(self._moved, struct.unpack_from(f"<{count}Q", value))
            moved = struct.pack(f"<{count}Q", *words) + value[8 * count :]
            self._moved_parameters[parameter] = moved
        return self._moved_parameters[parameter]

    def relative(self, parameter: Variable) -> tuple[object, ...]:
        """Its words, with each pointer as its window and its offset from that area's first byte."""
        value, moved = self._parameters[parameter], self.bytes_of(parameter)
        if moved == value:
            return (value,)
        words: list[object] = []
        for at in range(0, len(value), 8):
            if (word := moved[at : at + 8]) == value[at : at + 8]:
                words.append(word)
            else:
                address = int.from_bytes(word, "little")
                area = self.areas[(window := window_of(address, GENERIC)) - 1]
                words.append((window, address - (window << GENERIC) - area.start - area.low))
        return tuple(words)

    def _area_for(self, variable: Variable) -> Area:
        if variable.space == "param":
            return Parameter("a parameter", self.bytes_of(variable))
        if variable.space == "local":
            return Private(0, variable.size, "the thread's local arrays", True)
        if not variable.size:
            return Private(0, self._shared_bytes, "dynamic shared memory", False)
        return Private(0, variable.size, f"the shared variable {plain_name(variable.name)}", False)

    def _add(self, key: object, area: Area) -> None:
        self.areas.append(area)
        self._windows[key] = len(self.areas)

    def _moved(self, address: int) -> int:
        """A real address in its allocation's window. Any other number is left as it is."""
        if address < _LOWEST_REAL_ADDRESS:
            return address
        known, found = [*self._buffers, *self._module.views], None
        for buffer in known:
            if buffer.address <= address < buffer.end:
                found = buffer
                break
            # A pointer to the end of a buffer must still compare with those into it.
            if address == buffer.end and not found:
                found = buffer
        if found is None:
            return address
        if found.allocation not in self._windows:
            views = [buffer for buffer in known if buffer.allocation == found.allocation]
            self._add(found.allocation, Global(views, bool(self._sample)))
        window = self._windows[found.allocation]
        area = self.areas[window - 1]
        assert isinstance(area, Global)
        return (window << GENERIC) + area.start + address - area.origin

    def load(self, request: Request) -> Array:
        """With a last axis for the elements of a vector."""
        loaded = None
        for area, access in self._accesses(request, "reads"):
            lanes = access.lanes
            words = access.words(area.content(lanes.batch), request.dtype)
            part = lanes.spread(words.take(access.pattern, 0))
            loaded = part if loaded is None else np.where(lanes.mask[..., None], part, loaded)
            self._record(area, access)
        assert loaded is not None
        return loaded

    def store(self, request: Request, values: Sequence[Array]) -> None:
        for area, access in self._accesses(request, "writes"):
            lanes, elements = access.lanes, list(map(access.lanes.compact, values))
            if {each.shape for each in elements} != {access.pattern.shape}:
                access.pattern, *elements = np.broadcast_arrays(access.pattern, *elements)
            access.stored = np.stack(elements, -1) if len(elements) > 1 else elements[0][..., None]
            self.before_store(area)
            self.written.add(area)
            if self._sample and isinstance(area, Global):
                furthest = (access.base + extremes(access.pattern)[1]) * access.width - area.low
                self._sample.note_store(area.origin, area.high - area.low, furthest)
            words = access.words(area.content(lanes.batch), request.dtype)
            if request.count == 1:  # which NumPy does several times as fast
                words[:, 0][access.pattern] = elements[0]
            else:
                words[access.pattern] = access.stored
            self._record(area, access)

    def update(self, request: Request, change: Callable[..., Array], *operands: Array) -> Array:
        """Atomically, one thread after another. Gives what each found."""
        shape = request.lanes.batch.shape
        found = np.zeros(shape, request.dtype)
        for area, access in self._accesses(request, "updates"):
            lanes, indices = access.lanes, access.indices
            self.before_store(area)
            self.written.add(area)
            words = area.content(lanes.batch).view(request.dtype)
            waiting = np.flatnonzero(np.broadcast_to(lanes.mask, shape))
            targets, *given = (
                np.broadcast_to(a, shape).ravel() for a in (lanes.spread(indices), *operands)
            )
            old = words[targets[waiting]]
            # Threads that only poll a flag change nothing, so they need not take turns.
            polls = np.array_equal(change(old, *(values[waiting] for values in given)), old)
            for turn in [waiting] if polls else _turns(waiting, targets[waiting]):
                found.ravel()[turn] = old = words[targets[turn]]
                words[targets[turn]] = change(old, *(values[turn] for values in given))
            self._record(area, access)
        return found

    def _record(self, area: Area, access: MemoryAccess) -> None:
        may_race = isinstance(area, Global) or (isinstance(area, Private) and not area.per_thread)
        if may_race and not self._sample and self.is_kept(area, access):
            area.accesses.append(access)

    def _accesses(self, request: Request, verb: str) -> Iterable[tuple[Area, MemoryAccess]]:
        """One for each area that is reached."""
        inside = self._plainly_inside(request, verb)
        return (inside,) if inside else self._checked(request, verb)

    def _plainly_inside(self, request: Request, verb: str) -> tuple[Area, MemoryAccess] | None:
        """An access whose terms show that it is aligned and within one area, as most are."""
        addresses, lanes, width = request.addresses, request.lanes, request.width
        if not isinstance(addresses, Affine) or len(lanes.mask) > 1:
            return None
        mask = None if lanes.mask is EVERY else lanes.mask.tobytes()
        if not (found := footprint(addresses.of_block, addresses.of_thread, mask, width)):
            return None
        lowest = addresses.constant + found.lowest
        window = window_of(lowest, request.bits)
        if not 0 < window <= len(self.areas):
            return None
        area = self.areas[window - 1]
        start = (window << request.bits) + area.start
        if lowest % width or not area.low <= lowest - start <= area.high - found.extent:
            return None
        if copies := area.copies(lanes.batch):  # which lie whole words apart
            addresses = addresses.plus(copies)
            found = footprint(addresses.of_block, addresses.of_thread, mask, width)
            assert found
            lowest = addresses.constant + found.lowest
        base = (lowest - start) // width
        access = MemoryAccess(lanes, verb, base, found.pattern, width, None, found.parts)
        return (area, access) if area.gaps(access) is None else None

    def _checked(self, request: Request, verb: str) -> Iterator[tuple[Area, MemoryAccess]]:
        """Thread by thread."""
        lanes, bits, width = request.lanes, request.bits, request.width
        addresses = lanes.compact(request.each_address)
        if addresses.size == 1:
            low = high = mixed = addresses.item()
        else:
            low, high = extremes(addresses)
            mixed = int(np.bitwise_or.reduce(addresses, None))
        window = window_of(low, bits)
        if window != window_of(high, bits):
            windows = window_of(addresses, bits)
            for each in np.unique(windows):
                yield from self._checked(_among(request, lanes.spread(windows == each)), verb)
            return
        if not 0 < window <= len(self.areas):
            yield from self._checked(
                self._followed(request, lanes.spread(addresses), low, verb), verb
            )
            return
        area = self.areas[window - 1]
        start = (window << bits) + area.start
        offsets = addresses - start
        if low - start < area.low or high - start + width > area.high:
            outside = (offsets < area.low) | (offsets + width > area.high)
            if isinstance(area, Global) and self._was_set_back(area, offsets[outside].min()):
                real = lanes.spread(np.where(outside, offsets + area.origin, addresses))
                yield from self._checked(replace(request, addresses=real), verb)
                return
            _stray(lanes, area, offsets, outside, verb)
        if mixed % width:
            subject, offset = lanes.find(offsets % width != 0, offsets)
            message = f"{subject} makes a misaligned access, at {area.location(offset)}"
            raise BrokenRule(BOUNDS, message)
        copies = area.copies(lanes.batch)
        places = offsets + lanes.compact(copies.array(_INT64)) if copies else offsets
        access = MemoryAccess(lanes, verb, 0, places >> width.bit_length() - 1, width)
        if (gaps := area.gaps(access)) is not None:
            _stray(lanes, area, offsets, gaps, verb)
        yield area, access

    def _was_set_back(self, area: Global, offset: int) -> bool:
        """Whether a stray access is one to a buffer whose pointer only happens to be in this area.

        A launcher may pass `k - q_heads * stride`, so that one head index serves for q and k.
        """
        values = self._parameters.values()
        words = {w for v in values for w in np.frombuffer(v, "<u8", len(v) // 8).tolist()}
        passed = {buffer.allocation for buffer in self._buffers if buffer.address in words}
        passed.add(area.buffers[0].allocation)
        inner = words - {buffer.address for buffer in area.buffers}
        return any(area.low <= word - area.origin <= area.high for word in inner) and any(
            buffer.allocation not in passed and not buffer.distance(area.origin + int(offset))
            for buffer in self._buffers
        )

    def _followed(self, request: Request, addresses: Array, low: int, verb: str) -> Request:
        """For a real address, such as one from a table of pointers."""
        self.follows_pointers = True
        is_real = request.bits == GENERIC and not window_of(low, GENERIC)
        if is_real and (moved := self._moved(low)) != low:
            area = self.areas[window_of(moved, GENERIC) - 1]
            inside = addresses - low <= area.start + area.high - moved % 2**GENERIC
            return replace(
                request, addresses=np.where(inside, addresses + (moved - low), addresses)
            )
        subject = request.lanes.subject(*first(request.lanes.mask & (addresses == low)))
        if is_real and low >= _LOWEST_REAL_ADDRESS:
            raise Unavailable(
                f"{subject} follows a pointer into memory whose bounds are not known: "
                "pass the tensor itself"
            )
        what = "a null pointer, or an empty tensor" if is_real else "a wild pointer"
        raise BrokenRule(BOUNDS, f"{subject} {verb} through {what}")


def _among(request: Request, condition: Array) -> Request:
    mask = narrowed(request.lanes.mask, condition)
    assert mask is not None and mask is not EVERY
    return replace(request, lanes=replace(request.lanes, mask=mask))


def wrapped(subject: str) -> BrokenRule:
    deed = "uses an offset that has wrapped: compute offsets in 64 bits"
    return BrokenRule(OVERFLOW, f"{subject} {deed}")


def _stray(lanes: ActiveThreads, area: Area, offsets: Array, outside: Array, verb: str) -> NoReturn:
    subject, offset = lanes.find(outside, offsets)
    if isinstance(area, Global) and area.may_have_wrapped(offset):
        raise wrapped(subject)
    where = f"{area.location(offset)}, which has {area.extent(offset)}"
    raise BrokenRule(BOUNDS, f"{subject} {verb} out of bounds, at {where}")


def _turns(threads: Array, targets: Array) -> list[Array]:
    """Groups of threads, in none of which two have the same target."""
    order = np.argsort(targets, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    by_rank = threads[order[np.argsort(rank, kind="stable")]]
    return np.split(by_rank, np.cumsum(np.bincount(rank))[:-1])
