"""Changes torch and Triton for the length of one call, and tells who is asking them."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any

_ABSENT = object()
_LIBRARIES = ("torch", "triton", "ropespec")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_kernels(frame: FrameType) -> bool:
    """Whether this is the kernel's own code, or that of a package which it calls."""
    return package_of(frame) not in _LIBRARIES


@dataclass
class replaced:
    """As unittest.mock.patch.object, but quick enough to be entered a dozen times in each call."""

    owner: object
    name: str
    value: object

    def __enter__(self) -> None:
        self._original = vars(self.owner).get(self.name, _ABSENT)
        setattr(self.owner, self.name, self.value)

    def __exit__(self, *_: object) -> None:
        if self._original is _ABSENT:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self._original)


def overlay_of(
    stand_ins: Mapping[str, object], is_theirs: Callable[[FrameType], bool] = is_kernels
) -> type[ModuleType]:
    """A kind of module in which the kernel's code finds stand-ins, and all other code does not.

    torch and Triton keep what they look up, so a stand-in that reached them would outlive the call.
    """

    class Overlay(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name in stand_ins and is_theirs(sys._getframe(1)):
                return stand_ins[name]
            return super().__getattribute__(name)

    return Overlay


@contextmanager
def overlaid(module: ModuleType, overlay: type[ModuleType]) -> Iterator[None]:
    original, module.__class__ = type(module), overlay
    try:
        yield
    finally:
        module.__class__ = original


@contextmanager
def once_imported(name: str, enter: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """Enters a context as soon as a package is loaded, which may be in the middle of a call."""
    with ExitStack() as stack:
        if sys.modules.get(name):
            stack.enter_context(enter())
        else:
            finder = _AfterImport(name, lambda: stack.enter_context(enter()))
            sys.meta_path.insert(0, finder)
            stack.callback(sys.meta_path.remove, finder)
        yield


class _AfterImport:
    def __init__(self, name: str, then: Callable[[], object]) -> None:
        self._name, self._then = name, then

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self._then()

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
