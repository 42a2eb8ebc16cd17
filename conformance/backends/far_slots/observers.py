"""`Observer`: notes the narrow arrays that one call makes or uses, in any framework."""

import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from traceback import walk_stack
from types import FrameType
from typing import Any

import numpy as np

from ropespec.conformance import frameworks
from ropespec.conformance.backends.patching import package_of, replaced

# The dtypes that can hold a small cache's offsets, and not a vast one's.
EXACT_UP_TO = {
    **{name: int(np.iinfo(name).max) for name in ("int16", "uint16", "int32", "uint32")},
    "float32": 2**24,
}
_LIBRARIES = {*frameworks.NAMES, "jaxlib", "ml_dtypes", "triton", "ropespec"}
_LIBRARIES |= sys.stdlib_module_names
# NumPy's functions that return a plain array, whatever they are given.
_MAKERS = ("array", "asarray", "ascontiguousarray", "fromiter", "arange", "empty", "zeros", "full")
# There JAX narrows an index itself, as far as the small cache allows.
_JAX_INDEXING = ("jax._src.numpy.indexing", "jax._src.ops.scatter", "jax._src.lax.slicing")
_JAX_NATIVE = ("ffi_call", "pure_callback", "io_callback")
_MLX_NATIVE = "CustomKernel"


class Observer:
    def __init__(self, most_elements: int, longest_axis: int) -> None:
        """Larger arrays are copies of a cache. A longer axis is past int32 in a vast one."""
        self._most_elements, self.longest_axis = most_elements, longest_axis
        self._arrays: list[tuple[str, Any]] = []
        self.given: dict[str, Any] = {}
        self.returned: Any = None
        self.hidden = ""  # why some of the arithmetic could not be seen

    def call(self, framework: str, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        """NumPy is watched in any kernel, which may well compute its offsets on the host."""
        watched = _watched_by(self)
        with ExitStack() as stack:
            for name in _MAKERS:
                stack.enter_context(replaced(np, name, _for_the_kernel(getattr(np, name), watched)))
            if library := _LIBRARY_WATCHERS.get(framework):
                stack.enter_context(library(self, watched))
            stack.callback(sys.setprofile, sys.getprofile())
            sys.setprofile(self._note_native_code)
            self.given = {name: watched(array) for name, array in arguments.items()}
            self.returned = function(self.given)

    def see(self, value: Any) -> Any:
        """Its values are read at the end, since an array may be filled after it is made."""
        if isinstance(value, slice):
            self.see(value.start)
        elif isinstance(value, (list, tuple)):
            for each in value:
                self.see(each)
        elif hasattr(value, "dtype") and isinstance(shape := getattr(value, "shape", 0), tuple):
            dtype = str(value.dtype).rpartition(".")[2]
            if dtype in EXACT_UP_TO and 0 < np.prod(shape) <= self._most_elements:
                self._arrays.append((dtype, value))
        return value

    def maxima(self) -> set[tuple[str, int]]:
        """The dtype and largest value of each array, if that is a whole number."""
        found = set()
        for dtype, array in self._arrays:
            with suppress(Exception):  # a tracer has no values, and a donated array has lost them
                if (largest := float(frameworks.to_numpy(array).max())).is_integer():
                    found.add((dtype, int(largest)))
        return found

    def _note_native_code(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call" and frame.f_code.co_qualname == "_ctypes.__init__":  # `array.ctypes`
            self.hidden = "it takes a pointer"
        elif event == "c_call" and package_of(frame) not in _LIBRARIES:
            module = function.__module__ or "builtins"
            if function.__name__ == "data_ptr":
                self.hidden = "it takes a pointer"
            elif module.partition(".")[0] not in _LIBRARIES:
                self.hidden = f"it calls {module}.{function.__name__}"


Watched = Callable[[Any], Any]


def _watched_by(observer: Observer) -> Watched:
    """Gives a NumPy array a class that shows the observer all that is made of it."""

    class WatchedArray(np.ndarray[Any, Any]):
        def __array_finalize__(self, origin: Any) -> None:
            observer.see(self)

        def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
            return watched(super().__array_function__(function, types, observer.see(args), kwargs))

        def __getitem__(self, key: Any) -> Any:
            return super().__getitem__(observer.see(key))

        def __setitem__(self, key: Any, value: Any) -> None:
            super().__setitem__(observer.see(key), value)

    def watched(value: Any) -> Any:
        return value.view(WatchedArray) if type(value) is np.ndarray else value

    return watched


def _for_the_kernel(function: Callable[..., Any], watched: Watched) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return result if package_of(sys._getframe(1)) in _LIBRARIES else watched(result)

    return call


@contextmanager
def _in_torch(observer: Observer, watched: Watched) -> Iterator[None]:
    import torch

    from ropespec.conformance.backends.eager_mode import EagerMode

    class Operations(EagerMode):  # type: ignore[no-untyped-call]
        supports_higher_order_operators = True  # `wrap_triton` launches through one

        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func.namespace in ("aten", "prims", "higher_order"):
                return observer.see(func(*observer.see(args), **(kwargs or {})))
            observer.hidden = f"it calls {func}"  # which need not be written in Python
            if observer.given["slots"].is_cpu:
                return self.into(func, args, kwargs or {})
            return func(*args, **(kwargs or {}))

    exported = _for_the_kernel(torch.Tensor.numpy, watched)
    operations = Operations()  # type: ignore[no-untyped-call]
    with operations.entered(), replaced(torch.Tensor, "numpy", exported):
        yield


@contextmanager
def _in_jax(observer: Observer, _: Watched) -> Iterator[None]:
    import jax
    from jax.extend.core import Primitive

    original: Callable[..., Any] = Primitive.bind

    def bind(primitive: Any, *args: Any, **parameters: Any) -> Any:
        # Pallas indexes each axis on its own, so only a long one can wrap.
        is_pallas = primitive.name == "pallas_call"
        long = is_pallas and any(n > observer.longest_axis for a in args for n in np.shape(a))
        if long or primitive.name in _JAX_NATIVE:
            observer.hidden = f"it calls {primitive.name}"
        result = original(primitive, *args, **parameters)
        modules = (frame.f_globals.get("__name__") for frame, _ in walk_stack(None))
        return result if any(each in _JAX_INDEXING for each in modules) else observer.see(result)

    # With no jit, even a loop runs one operation at a time.
    with jax.disable_jit(), replaced(Primitive, "bind", bind):
        yield


@contextmanager
def _in_mlx(observer: Observer, _: Watched) -> Iterator[None]:
    import mlx.core as mx

    def seeing(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: observer.see(function(*observer.see(args), **kwargs))

    with ExitStack() as stack:
        for owner in (mx, mx.array):
            for name, function in list(vars(owner).items()):
                if type(function).__name__ in ("nb_func", "nb_method") and name != "__init__":
                    stack.enter_context(replaced(owner, name, seeing(function)))
        mx.disable_compile()
        stack.callback(mx.enable_compile)
        yield
    # A call of a Metal or CUDA kernel shows only in the graph, whose edges are printed in order.
    graph, reached = io.StringIO(), {"slots"}
    arrays = [each for each in (observer.returned, *observer.given.values()) if each is not None]
    mx.export_to_dot(graph, *arrays, slots=observer.given["slots"])
    for source, target in re.findall(r'"?(\w+)"? -> "?(\w+)', graph.getvalue()):
        if source in reached:
            reached.add(target)
    if reached.intersection(re.findall(rf'(\d+) \[label ="{_MLX_NATIVE}"', graph.getvalue())):
        observer.hidden = "it calls a custom kernel"


_LIBRARY_WATCHERS = {"torch": _in_torch, "jax": _in_jax, "mlx": _in_mlx}
