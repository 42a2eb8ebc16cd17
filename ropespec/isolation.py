"""`ropespec.import_isolated`: one module of an engine whose package does not import here."""

import importlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from inspect import getattr_static
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from ropespec.conformance import backends
from ropespec.conformance.finding import Unavailable, missing_name
from ropespec.spec.validation import InputError, listed


def import_isolated(
    module: str,
    path: str | os.PathLike[str] | None = None,
    *,
    also: Iterable[str] = (),
    given: Mapping[str, object] | None = None,
) -> ModuleType:
    """Imports a module or subpackage, and runs nothing else of its package but what `also` names.

    All other names in the package are placeholders, unless `given` has them by their dotted names.
    `path` is the folder that holds the package, if that is not installed.
    """
    name = module.partition(".")[0]
    package = next((p for p in sys.meta_path if isinstance(p, _Package) and p.name == name), None)
    if package is None:
        package = _Package(name, _folder(name, path))
        sys.meta_path.insert(0, package)
    elif path is not None and Path(path, name).resolve() != package.folder:
        raise InputError(f"{name} was already isolated from {package.folder}")
    wanted = {module, *map(str, listed("also", also))}
    if late := sorted(each for each in wanted if isinstance(sys.modules.get(each), _EmptyModule)):
        raise InputError(f"{late[0]} is already a placeholder: name it in the first call's `also`")
    package.real |= wanted
    package.given |= given or {}
    backends.prepare()
    return importlib.import_module(module)


def _folder(name: str, path: str | os.PathLike[str] | None) -> Path:
    if name in sys.modules:
        raise InputError(f"{name} is already imported, so it cannot be isolated")
    spec = find_spec(name) if path is None else PathFinder.find_spec(name, [os.fspath(path)])
    if spec is None or not spec.submodule_search_locations:
        raise InputError(f"there is no package {name} in {path or 'this environment'}")
    return Path(next(iter(spec.submodule_search_locations))).resolve()


@dataclass(eq=False)
class _Package(MetaPathFinder, Loader):
    """It stays in `sys.meta_path`, since a kernel may import more when it is called."""

    name: str
    folder: Path
    real: set[str] = field(default_factory=set)
    given: dict[str, object] = field(default_factory=dict)

    def is_real(self, module: str) -> bool:
        return any(f"{module}.".startswith(f"{each}.") for each in self.real)

    def member(self, name: str) -> Any:
        if name in self.given:
            return self.given[name]
        return importlib.import_module(name) if name in self.real else _Placeholder(self, name)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, *rest = name.split(".")
        if top != self.name:
            return None
        if self.is_real(name):
            return PathFinder.find_spec(name, path if rest else [str(self.folder.parent)])
        spec = ModuleSpec(name, self, is_package=True)
        spec.submodule_search_locations = [str(self.folder.joinpath(*rest))]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _EmptyModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _Placeholder(self, module.__name__).__getattr__


class _EmptyModule(ModuleType):
    pass


class _Placeholder:
    """Serves as a decorator, an annotation, a logger or a context, but never decides anything.

    A mock would be true, and would swallow a tensor, so the wrong code could be judged unseen.
    """

    def __init__(self, package: _Package, name: str) -> None:
        self.__package, self.__name = package, name

    def __repr__(self) -> str:
        """A check knows another library's complaint by this text, or by the class's name."""
        return f"<placeholder for {self.__name}>"

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return self.__package.member(f"{self.__name}.{attribute}")

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        if len(arguments) == 1 and _is_definition(arguments[0]):
            return arguments[0]
        if f"{self.__name}()" not in self.__package.given and _has_array([*arguments, keywords]):
            self.__needed()
        return self.__package.member(f"{self.__name}()")

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type("Missing", (), {"__init__": self.__needed}),)

    def __eq__(self, other: object) -> bool:
        # `typing` compares what is written in an annotation with other types.
        is_type = isinstance(other, type | _Placeholder) or type(other).__module__ == "typing"
        return self is other if is_type else self.__needed()

    def __needed(self, *_: object, **__: object) -> NoReturn:
        raise Unavailable(missing_name(self.__name))

    def __itself(self, *_: object) -> "_Placeholder":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    __hash__ = object.__hash__
    __enter__ = __getitem__ = __or__ = __ror__ = __itself
    __bool__ = __index__ = __float__ = __iter__ = __len__ = __contains__ = __needed
    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __instancecheck__ = __needed
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __needed
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __needed


def _is_definition(value: object) -> bool:
    return callable(value) and not isinstance(value, _Placeholder)


def _has_array(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_has_array, value))
    # Triton's tensors keep their shape in the instance.
    return not isinstance(value, type) and getattr_static(value, "shape", None) is not None
