"""`Framework`: all that the harness needs of an array library. NumPy is the common form."""

import mmap
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from ropespec.conformance.buffers import GuardedBuffer
from ropespec.conformance.finding import Unsupported
from ropespec.oracle.cases.conditions import Mode

Array = Any  # of the framework
Function = Callable[..., Any]
# From the gradient of each result to that of each input; or None if some input gets none.
# With the flag set, it can be called again.
Pullback = Callable[[Sequence[Array], bool], Sequence[Array] | None]

# Without MAP_NORESERVE, which Python 3.11 does not name, Linux maps no more than its memory.
_LAZILY = {"flags": mmap.MAP_PRIVATE | 0x4000} if sys.platform == "linux" else {}


@dataclass(frozen=True)
class Placement:
    """A buffer in a framework's own memory."""

    image: Array  # holds what the buffer's image does, until a kernel writes to it
    arrays: Mapping[str, Array]  # the arguments, which are views of that memory


class Framework(ABC):
    """The methods that are not abstract suit a library with no devices, modes or modules."""

    name: ClassVar[str]  # the value of `framework=`, and the name of the library's module
    modes: ClassVar[frozenset[Mode]]  # a case in any other mode is left out
    has_gradients: ClassVar[bool] = False
    has_strides: ClassVar[bool] = True
    compiler: ClassVar[str] = ""  # what its users call for Mode.COMPILED
    usually_compiled: ClassVar[bool] = False  # then even a default check tries that mode
    traces: ClassVar[bool] = False  # it has `trace`, and cannot write in place to NumPy's memory
    flushes_subnormals: ClassVar[bool] = False  # of float32 and wider ranges, in all arithmetic

    @abstractmethod
    def owns(self, value: object) -> bool:
        """Whether this is one of its arrays."""

    @abstractmethod
    def to_numpy(self, array: Array) -> NDArray[Any]:
        """Bit for bit. The two may share memory."""

    @abstractmethod
    def from_numpy(self, array: NDArray[Any]) -> Array:
        """Bit for bit, on the CPU. The two may share memory."""

    @abstractmethod
    def device(self, requested: object) -> str:
        """Checks the option `device`. None asks for the best that there is."""

    @abstractmethod
    def place(self, buffer: GuardedBuffer, device: str) -> Placement:
        """A copy of the buffer, with each argument at its operand's strides."""

    def beside(self, other: Array, array: NDArray[Any]) -> Array:
        """As `from_numpy`, but on the device of another array."""
        return self.from_numpy(array)

    def read_back(self, placement: Placement, buffer: GuardedBuffer) -> NDArray[Any]:
        """The buffer's image, as a call has left it."""
        return self.to_numpy(placement.image)

    def overwrite(self, placement: Placement, buffer: GuardedBuffer) -> None:
        """Gives the very same arrays the values of another buffer with the same operands."""
        raise NotImplementedError

    def lacks(self, device: str) -> str | None:
        """Why this machine cannot provide a device, if it cannot."""
        return None

    def device_name(self, device: str) -> str:
        return device

    def is_module(self, cls: type) -> bool:
        """Whether a model would move and cast the instances of this class."""
        return False

    def build_module(
        self, construct: Callable[[], Any], dtype: str, device: str, meta_init: str | None
    ) -> Function:
        """With `meta_init`, the module is built with no memory, and that method fills it."""
        raise NotImplementedError

    def surroundings(self) -> AbstractContextManager[object]:
        """Is entered round everything that one call involves."""
        return nullcontext()

    def in_mode(self, function: Function, mode: Mode, device: str, training: bool) -> Function:
        """In `training`, gradients will be sent back through the call."""
        return function

    def vjp(
        self, function: Callable[..., Sequence[Any]], inputs: Sequence[Array], inplace: bool
    ) -> tuple[Sequence[Any], Pullback]:
        """Calls `function(*inputs)`, so that gradients can be sent back through it."""
        raise NotImplementedError

    def trace(
        self, function: Function, arrays: Mapping[str, Array], shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        """Calls `function(arrays)` with no values, and with other shapes for some."""
        raise NotImplementedError

    def is_poisoned(self) -> bool:
        """Whether an error has left the device unusable for the rest of the process."""
        return False


def unreserved(size: int) -> mmap.mmap:
    """Bytes that read as zeros, and take memory only where they are written."""
    try:
        return mmap.mmap(-1, size, **_LAZILY)
    except OSError:
        raise too_large(size) from None


def too_large(size: int) -> Unsupported:
    return Unsupported(f"this machine cannot map {size / 2**30:.0f} GiB at once")
