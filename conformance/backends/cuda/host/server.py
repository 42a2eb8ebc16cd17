"""The half of the stand-in runtime that is in Python. runtime.cpp calls these methods by name."""

import ctypes
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import prod

import torch

from ropespec.conformance.backends.cuda import EMULATED, current_follower, current_watch
from ropespec.conformance.backends.cuda.host import allocations, loaded
from ropespec.conformance.backends.cuda.host.call import HostCall
from ropespec.conformance.backends.cuda.host.cards import Rota
from ropespec.conformance.backends.cuda.module import untraced
from ropespec.conformance.backends.dry_run import sized
from ropespec.conformance.backends.ptx import Geometry, LaunchError, PtxModule, TensorView, execute
from ropespec.conformance.backends.stand_ins import H100
from ropespec.conformance.finding import Unavailable, Violation
from ropespec.conformance.frameworks.torch import untouched
from ropespec.conformance.tracebacks import describe
from ropespec.spec.storage.memory import BOUNDS, GRID

# Values of cudaError_t.
_SUCCESS, _INVALID_VALUE, _MEMORY_ALLOCATION, _INVALID_CONFIGURATION = 0, 1, 2, 9
# Values of cudaMemcpyKind, by which a copy goes to the device or comes from it.
_TO_DEVICE, _FROM_DEVICE = (1, 3), (2, 3)
# Of a larger block, such as one for a dry run, the rest takes no memory until it is written.
_MOST_FILLED = 2**24

_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int64,
    ctypes.c_char_p,
    ctypes.POINTER(ctypes.c_int64),
    ctypes.c_int,
    ctypes.POINTER(ctypes.c_char_p),
)


class _ThreadState(threading.local):
    failures: list[BaseException] | None = None  # of the call that ctypes is making, if any
    message = b""  # the last that C++ was given, which must outlive the callback


class Server:
    def __init__(self) -> None:
        self.callback = _Callback(lambda *request: untraced(self._serve)(*request))
        self._calls = _ThreadState()
        self._rota = Rota()
        self._unchecked = HostCall()  # all that runs outside a check
        self._blocks: dict[int, torch.Tensor] = {}  # from cudaMalloc
        self._variables: dict[int, TensorView] = {}  # those that the host has located

    @contextmanager
    def called_through_ctypes(self) -> Iterator[None]:
        """No exception can pass through ctypes, so one is held until the call is over."""
        outer, failures = self._calls.failures, list[BaseException]()
        self._calls.failures = failures
        try:
            yield
        finally:
            self._calls.failures = outer
        if failures:
            raise failures[0]

    def _serve(
        self, method: bytes, arguments: Sequence[int], count: int, thrown: list[bytes]
    ) -> int:
        try:
            with torch._C.DisableTorchFunction():
                return int(getattr(self, method.decode())(*arguments[:count]))
        except BaseException as error:
            if self._calls.failures is not None:
                self._calls.failures.append(error)
            else:  # torch turns C++'s exception into a RuntimeError, and a check turns that back
                thrown[0] = self._calls.message = describe(error).encode(errors="replace")
                if watch := current_watch():
                    watch.host.failures.append(error)
            return _SUCCESS  # on an error, many a launcher ends the process

    def decline(self, what: int, number: int) -> int:
        raise Unavailable(f"{_text(what)}{f' {number}' * (number >= 0)} cannot be emulated")

    def set_error(self, code: int, name: int) -> int:
        call = self._call()
        call.last_error, call.refusal = code, call.refusal or f"CUDA returns {_text(name)}"
        return code

    def last_error(self, clear: int) -> int:
        call = self._call()
        code, call.last_error = call.last_error, _SUCCESS if clear else call.last_error
        return code

    def card(self, attribute: int) -> int:
        name, watch = _text(attribute), current_watch()
        if watch is None or watch.sample:
            return int(getattr(H100, name))
        card = watch.host.card = watch.host.card or self._rota.card_for(watch.trace)
        if getattr(card, name) != getattr(H100, name):
            watch.trace.circumstance = f"on a card with {card.multi_processor_count} SMs"
        return int(getattr(card, name))

    def static_shared_bytes(self, image: int, name: int) -> int:
        return _module(image).kernel(_text(name)).static_shared_bytes

    def max_threads(self, image: int, name: int) -> int:
        return _module(image).kernel(_text(name)).max_threads

    def variable(self, image: int, name: int) -> int:
        content = _module(image).variable(_text(name))
        address = int(content.ctypes.data)
        self._variables[address] = TensorView.dense("a variable", address, len(content))
        return address

    def address_of(self, implementation: int) -> int:
        return allocations.address_of(torch.Tensor(cdata=implementation))  # type: ignore[call-overload]

    def launch(
        self, image: int, name: int, sizes: int, shared: int, request: int, arguments: int
    ) -> int:
        module, watch = _module(image), current_watch()
        kernel = module.kernel(_text(name))
        extents = tuple((ctypes.c_uint * 6).from_address(sizes))
        geometry = Geometry(extents[:3], extents[3:], shared % 2**64, request)
        _note_emulation()
        if not prod(geometry.grid):
            if watch and watch.sample:
                watch.sample.empty_grid = True
            self._call().refusal = "a launch has an empty grid, which CUDA refuses"
            return _INVALID_CONFIGURATION
        if self._calls.failures:
            return _SUCCESS
        places = (ctypes.c_void_p * len(kernel.parameter_sizes)).from_address(arguments)
        values = [*map(ctypes.string_at, places, kernel.parameter_sizes)]
        if follower := current_follower():
            return _reported(follower.execute(module, kernel.name, geometry, values, _buffers()))
        words = (word for v in values for word in struct.unpack_from(f"{len(v) // 8}Q", v))
        sample = watch.sample_for(words) if watch else None
        violations = execute(module, kernel.name, geometry, values, _buffers(), sample)
        if not watch and [violation.clause for violation in violations] == [GRID.id]:
            return _INVALID_CONFIGURATION
        return _reported(violations)

    def allocate(self, place: int, size: int) -> int:
        if not 0 <= size <= H100.total_memory:
            return _MEMORY_ALLOCATION
        address = 0
        if size:
            block = untouched(size, torch.uint8)
            address = allocations.address_of(block, "a block from cudaMalloc")
            self._blocks[address] = block
            ctypes.memset(address, 0xFF, min(size, _MOST_FILLED))  # unwritten, it reads as NaN
        ctypes.c_void_p.from_address(place).value = address
        return _SUCCESS

    def free(self, address: int) -> int:
        return _INVALID_VALUE if self._blocks.pop(address, None) is None else _SUCCESS

    def copy(
        self,
        kind: int,
        to: int,
        source: int,
        width: int,
        rows: int = 1,
        to_pitch: int = 0,
        pitch: int = 0,
    ) -> int:
        _note_emulation()
        watch = current_watch()
        if watch and watch.sample and rows == 1 and watch.sample.copy(to, source, width):
            return _SUCCESS
        if not (width and rows) or _is_skipped(width * rows, to, source):
            return _SUCCESS
        written = to, (rows - 1) * to_pitch + width, kind in _TO_DEVICE
        read = source, (rows - 1) * pitch + width, kind in _FROM_DEVICE
        if violations := self._overruns("cudaMemcpy", written, read):
            return _reported(violations)
        move = follower.copy if (follower := current_follower()) else ctypes.memmove
        for row in range(rows):
            move(to + row * to_pitch, source + row * pitch, width)
        return _SUCCESS

    def fill(self, to: int, value: int, count: int) -> int:
        _note_emulation()
        if not count or _is_skipped(count, to):
            return _SUCCESS
        if violations := self._overruns("cudaMemset", (to, count, True)):
            return _reported(violations)
        if follower := current_follower():
            follower.copy(to, bytes([value % 256]) * count, count)
        else:
            ctypes.memset(to, value, count)
        return _SUCCESS

    def _overruns(self, function: str, *spans: tuple[int, int, bool]) -> list[Violation]:
        """Each is an address, a count of bytes, and whether it is said to be on the device.

        Only the host knows the bounds of its own memory.
        """
        buffers, found = [*_buffers(), *self._variables.values()], []
        for start, count, on_device in spans:
            if not start:
                found.append(f"{function} is given a null pointer")
            elif first := next((each for each in buffers if not each.distance(start)), None):
                end = max(each.end for each in buffers if each.allocation == first.allocation)
                if (excess := start + count % 2**64 - end) > 0:
                    found.append(f"{function} runs {excess:,} bytes past the end of {first.name}")
            elif on_device:
                found.append(f"{function} is given an address outside the device's memory")
        return [Violation(BOUNDS.id, message) for message in found]

    def _call(self) -> HostCall:
        return watch.host if (watch := current_watch()) else self._unchecked


def _text(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace")


@cache
def _module(image: int) -> PtxModule:
    """A fat binary's header gives its length, and the PTX lies in it as a C string."""
    _, _, header, size = struct.unpack("IHHQ", ctypes.string_at(image, 16))
    content = ctypes.string_at(image + header, size)
    text = content[content.index(b"\n.version") :].partition(b"\0")[0]
    return PtxModule(text.decode(errors="replace"), loaded.sources_of(image))


def _note_emulation() -> None:
    if watch := current_watch():
        watch.trace.ran_on = EMULATED


def _buffers() -> list[TensorView]:
    watch = current_watch()
    return allocations.known_buffers(watch.trace.arguments if watch else {})


def _is_skipped(size: int, *addresses: int) -> bool:
    watch = current_watch()
    return bool(watch and watch.sample and watch.sample.skips_copy(size, *addresses))


def _reported(violations: Sequence[Violation]) -> int:
    """A check has failed by now, so the launcher is spared an error that would hide the cause."""
    if watch := current_watch():
        watch.violations.extend(sized(each, watch.trace.case) for each in violations)
    elif violations:
        raise LaunchError(violations[0].message)
    return _SUCCESS
