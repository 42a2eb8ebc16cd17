"""Shows an `Observer` the arrays of each framework, for the length of one call."""

import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np

from ropespec.conformance.backends.far_slots.caches import Caches
from ropespec.conformance.backends.far_slots.observer import Observer, is_outside_libraries
from ropespec.conformance.backends.patching import overlaid, overlay_of, replaced

# NumPy's functions that return a plain array, whatever they are given.
_MAKERS = ("array", "asarray", "ascontiguousarray", "fromiter", "arange", "empty", "zeros", "full")
_MLX_NATIVE = "CustomKernel"

# Gives a NumPy array a class that shows an observer all that is made of it.
Watched = Callable[[Any], Any]


def observed(caches: Caches, arguments: dict[str, Any], most_elements: int) -> Observer:
    """NumPy is watched in any kernel, which may well compute its offsets on the host."""
    observer = Observer(most_elements)
    watched = _watched_by(observer)
    stand_ins = {name: _giving_watched(getattr(np, name), watched) for name in _MAKERS}
    stand_ins |= {name: _scalar_type(getattr(np, name), watched) for name in ("int32", "uint32")}
    observer.given = {name: watched(array) for name, array in arguments.items()}
    with ExitStack() as stack:
        stack.enter_context(overlaid(np, overlay_of(stand_ins, is_outside_libraries)))
        if library := _LIBRARY_WATCHERS.get(caches.framework.name):
            stack.enter_context(library(observer, watched))
        stack.callback(sys.setprofile, sys.getprofile())
        sys.setprofile(observer.note_native_code)
        observer.returned = caches.call(observer.given)
    return observer


def _watched_by(observer: Observer) -> Watched:
    class WatchedArray(np.ndarray[Any, Any]):
        def __array_finalize__(self, origin: Any) -> None:
            observer.see(self)

        def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
            return watched(super().__array_function__(function, types, observer.see(args), kwargs))

        def __getitem__(self, key: Any) -> Any:
            return watched(super().__getitem__(observer.see(key)))

        def __setitem__(self, key: Any, value: Any) -> None:
            super().__setitem__(observer.see(key), value)

        def __hash__(self) -> int:  # type: ignore[override]
            return hash(self.item())

    def watched(value: Any) -> Any:
        """A scalar's arithmetic cannot be watched, so an array with no axes stands in."""
        is_plain = type(value) is np.ndarray or isinstance(value, np.integer)
        return np.asarray(value).view(WatchedArray) if is_plain else value

    return watched


def _giving_watched(function: Callable[..., Any], watched: Watched) -> Callable[..., Any]:
    return lambda *args, **kwargs: watched(function(*args, **kwargs))


def _scalar_type(kind: type, watched: Watched) -> type:
    """It still serves as a dtype."""
    return type(kind.__name__, (kind,), {"__new__": lambda _, value: watched(kind(value))})


@contextmanager
def _in_torch(observer: Observer, watched: Watched) -> Iterator[None]:
    import torch

    from ropespec.conformance.backends.eager_mode import EagerMode

    class Operations(EagerMode):  # type: ignore[no-untyped-call]
        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func.namespace not in ("aten", "prims", "higher_order"):
                observer.hidden = f"it calls {func}"  # which need not be written in Python
                if observer.given["slots"].is_cpu:
                    return self.into(func, args, kwargs or {})
            return observer.see_operation(func.__name__, args, func(*args, **(kwargs or {})))

    def numpy(tensor: torch.Tensor, **options: Any) -> Any:
        array = exported(tensor, **options)
        return watched(array) if is_outside_libraries(sys._getframe(1)) else array

    exported, operations = torch.Tensor.numpy, Operations()  # type: ignore[no-untyped-call]
    with operations.entered(), replaced(torch.Tensor, "numpy", numpy):
        yield


def _in_jax(observer: Observer, _: Watched) -> AbstractContextManager[None]:
    from ropespec.conformance.backends.far_slots.stepping_jax import stepping

    return stepping(observer)


@contextmanager
def _in_mlx(observer: Observer, _: Watched) -> Iterator[None]:
    import mlx.core as mx

    def seeing(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: observer.see_operation(name, args, function(*args, **kwargs))

    with ExitStack() as stack:
        for owner in (mx, mx.array):
            for name, function in list(vars(owner).items()):
                if type(function).__name__ in ("nb_func", "nb_method") and name != "__init__":
                    stack.enter_context(replaced(owner, name, seeing(name, function)))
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
