"""Finds the kernels that a TARGET names: `file.py`, `file.py:name` or `package.module:name`.

With a preset that knows its C signature, it may also be `library.so:name`.
"""

import ctypes
import importlib
import importlib.util
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType
from typing import Any

from ropespec.conformance import backends, frameworks, presets
from ropespec.conformance.backends.machine import concerns_the_device
from ropespec.conformance.kernel import Kernel, declaration_of
from ropespec.conformance.tracebacks import describe
from ropespec.spec.validation import InputError

_SHARED_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll)$")


def kernel_of(target: object, like: str | None = None) -> Kernel:
    if isinstance(target, Kernel):
        return target
    name = getattr(target, "__name__", type(target).__name__)
    if not callable(target):
        raise InputError(f"a kernel must be callable, and this is a {type(target).__name__}")
    if like:
        return presets.like(like, target)
    if declared := declaration_of(target):
        return declared
    raise InputError(f"{name} is not declared: use @ropespec.kernel, or a preset with --like")


def load_kernels(target: str, like: str | None = None) -> list[Kernel]:
    source, members = load_members(target)
    if like and source == target:
        raise InputError(f"--like needs the function's name, as in {target}:name")
    flag = f" --like {shlex.quote(like)}" if like else ""
    kernels = []
    for name, member in members.items():
        kernel = replace(kernel_of(member, like), command=shlex.quote(f"{source}:{name}") + flag)
        # A factory or a wrapper leaves a name behind that the user has never seen.
        kernels.append(
            kernel if getattr(member, "__name__", "") == name else replace(kernel, name=name)
        )
    return kernels


def load_members(target: str) -> tuple[str, dict[str, Any]]:
    """The file or module, and what the target names in it: by default, its declared kernels."""
    source, _, name = target.rpartition(":")
    if not source or name.endswith(".py"):
        source, name = target, ""
    if _SHARED_LIBRARY.search(source) and Path(source).is_file():
        return source, {name: _native(source, name)}
    module = import_source(source)
    if name:
        member: Any = module
        for part in name.split("."):
            if not hasattr(member, part):
                near = get_close_matches(part, dir(member), n=1)
                advice = f": did you mean {near[0]!r}?" if near else ""
                raise InputError(f"{source} has no {name!r}{advice}")
            member = getattr(member, part)
        return source, {name: member}
    if declared := _declared_in(module):
        return source, declared
    raise InputError(
        f"{source} declares no kernel: use @ropespec.kernel, or {source}:name with --like"
    )


def _native(library: str, name: str) -> Any:
    if not name:
        raise InputError(f"name the library's function, as in {library}:ggml_rope_ext --like ggml")
    try:
        return ctypes.CDLL(str(Path(library).absolute()))[name]
    except (OSError, AttributeError) as error:
        raise InputError(f"cannot load {name} from {library}: {error}") from None


def _declared_in(module: ModuleType) -> dict[str, Any]:
    def imported(member: Any) -> bool:
        home = sys.modules.get(member.__module__)
        return home is not module and getattr(home, getattr(member, "__name__", ""), None) is member

    found: dict[str, Any] = {}
    for name, member in vars(module).items():
        # An alias is not checked twice.
        if declaration_of(member) and not imported(member) and member not in found.values():
            found[name] = member
    return found


def import_source(source: str) -> ModuleType:
    path = Path(source)
    is_file = source.endswith(".py") or path.name != source
    if is_file and not path.is_file():
        raise InputError(f"no such file: {source}")
    backends.prepare()
    # As under `python file.py` or `python -m`, the user's neighbouring modules can be imported.
    sys.path.insert(0, str(path.resolve().parent if is_file else Path.cwd()))
    try:
        return _helped(lambda: _import_file(path) if is_file else importlib.import_module(source))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {source}: {describe(error)}") from error


def _helped(load: Callable[[], ModuleType]) -> ModuleType:
    """A module that asks for a GPU as it is imported gets a second try, with a stand-in."""
    try:
        return load()
    except Exception as error:
        if "torch" not in sys.modules or not concerns_the_device(error):
            raise
        if frameworks.load("torch").device(None) != "cpu":  # with a GPU, the error is real
            raise
    from ropespec.conformance.backends.pretending import pretending  # which is torch code

    with pretending({}), backends.without_a_gpu():
        return load()


def _import_file(path: Path) -> ModuleType:
    # Under its own name if that is free, so that its neighbours see the same module.
    name = path.stem if path.stem not in sys.modules else f"_ropespec_target_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception:
        del sys.modules[name]
        raise
    return module
