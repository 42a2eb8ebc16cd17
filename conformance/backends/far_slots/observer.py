"""`Observer`: notes the narrow arrays that one call makes or uses, in any framework."""

import math
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any

import numpy as np

from ropespec.conformance import frameworks
from ropespec.conformance.backends.patching import package_of

# The dtypes that can hold a small cache's offsets, and not a vast one's.
EXACT_UP_TO = {
    **{name: int(np.iinfo(name).max) for name in ("int16", "uint16", "int32", "uint32")},
    "float32": 2**24,
}
_LIBRARIES = {*frameworks.NAMES, "jaxlib", "ml_dtypes", "triton", "ropespec"}
_LIBRARIES |= sys.stdlib_module_names


@dataclass(frozen=True, order=True)
class Largest:
    """The largest value of a narrow array."""

    dtype: str
    value: int
    place: str = field(compare=False)  # the kernel's line that first had it


def is_outside_libraries(frame: FrameType) -> bool:
    return package_of(frame) not in _LIBRARIES


class Observer:
    def __init__(self, most_elements: int) -> None:
        """Larger arrays are copies of a cache."""
        self._most_elements = most_elements
        self._arrays: list[tuple[str, Any, str]] = []
        self.given: dict[str, Any] = {}
        self.returned: Any = None
        self.hidden = ""  # why some of the arithmetic could not be seen

    def see(self, value: Any, held_in: str = "") -> Any:
        """Its values are read at the end, since an array may be filled after it is made."""
        if isinstance(value, slice):
            self.see(value.start)
        elif isinstance(value, (list, tuple)):
            for each in value:
                self.see(each, held_in)
        elif hasattr(value, "dtype") and isinstance(shape := getattr(value, "shape", 0), tuple):
            dtype = held_in or _dtype_of(value)
            if dtype in EXACT_UP_TO and 0 < math.prod(shape) <= self._most_elements:
                self._arrays.append((dtype, value, _place()))
        return value

    def see_operation(self, name: str, operands: Any, result: Any) -> Any:
        """To divide or scale integers, torch and MLX may cast them to float32 unseen."""
        promotes = ("div" in name or "mul" in name) and _dtype_of(result) == "float32"
        self.see(operands, "float32" if promotes else "")
        return self.see(result)

    def largest(self) -> Counter[Largest]:
        """Of each array, if that is a whole number. The last slot's may be another array's too."""
        found = Counter[Largest]()
        for dtype, array, place in self._arrays:
            with suppress(Exception):  # a tracer has no values, and a donated array has lost them
                if (value := float(frameworks.to_numpy(array).max())).is_integer():
                    found[Largest(dtype, int(value), place)] += 1
        return found

    def note_native_code(self, frame: FrameType, event: str, function: Any) -> None:
        """For `sys.setprofile`."""
        if event == "call" and frame.f_code.co_qualname == "_ctypes.__init__":  # `array.ctypes`
            self.hidden = "it takes a pointer"
        elif event == "c_call" and is_outside_libraries(frame):
            module = function.__module__ or "builtins"
            if function.__name__ == "data_ptr":
                self.hidden = "it takes a pointer"
            elif module.partition(".")[0] not in _LIBRARIES:
                self.hidden = f"it calls {module}.{function.__name__}"


def _dtype_of(array: Any) -> str:
    return str(getattr(array, "dtype", "")).rpartition(".")[2]


def _place() -> str:
    for frame, line in walk_stack(None):
        if frame.f_code.co_name == "observed":  # the kernel's caller
            break
        if is_outside_libraries(frame):
            return f"{Path(frame.f_code.co_filename).name}, line {line}"
    return ""
