"""`@ropespec.kernel`: what a kernel takes, and what it claims to do."""

import functools
import inspect
import shlex
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import torch

from ropespec.oracle.cases.call import INPUTS, PARAMETERS, Call, Claims
from ropespec.spec.config import Model, read_model
from ropespec.spec.precision import PROFILES, Precision
from ropespec.spec.validation import InputError, flag, one_of

Declared = TypeVar("Declared", bound=Callable[..., Any])

_ATTRIBUTE = "__ropespec_kernel__"
_CALL_OPTIONS = [field.name for field in fields(Call) if field.name != "inputs"]
_CLAIM_OPTIONS = [field.name for field in fields(Claims) if field.name != "module"]
OPTIONS = (*_CALL_OPTIONS, *_CLAIM_OPTIONS, "inplace", "precision", "device", "model")


class Unsupported(Exception):
    """Raised by a kernel to decline a case. That never counts as a pass."""


@dataclass(frozen=True)
class Kernel:
    name: str
    function: Callable[..., Any]  # or a class, whose instances are called
    call: Call
    claims: Claims
    parameters: tuple[str, ...]  # of each call
    constructor: tuple[str, ...] | None  # its parameters, for a class
    inplace: bool
    precision: Precision
    device: torch.device
    command: str  # the arguments of `ropespec check` that name this kernel
    model: Model | None = None  # for a kernel that is built for one model's parameters


@overload
def kernel(function: Declared, /) -> Declared: ...
@overload
def kernel(**options: Any) -> Callable[[Declared], Declared]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Declare a function or a class as a RoPE kernel. It stays callable as it was.

    Its parameter names select its inputs. docs/kernels.md lists them, and the options.
    """

    def decorate(target: Declared) -> Declared:
        declaration = declare(target, **options)
        if not inspect.isclass(target):
            target = _copy(target)  # so that one function can be declared in several ways
        setattr(target, _ATTRIBUTE, declaration)
        return target

    return decorate if function is None else decorate(function)


def declaration_of(target: object) -> Kernel | None:
    """A subclass does not inherit its parent's declaration."""
    found = getattr(target, "__dict__", {}).get(_ATTRIBUTE)
    return found if isinstance(found, Kernel) else None


def declare(target: Callable[..., Any], **options: Any) -> Kernel:
    name = getattr(target, "__name__", type(target).__name__)
    try:
        return _declare(name, target, options)
    except InputError as error:
        raise InputError(f"kernel {name}: {error}") from None


def _declare(name: str, target: Callable[..., Any], options: dict[str, Any]) -> Kernel:
    for option in options:
        if option in ("atol", "rtol"):
            raise InputError(f"there is no {option}: budgets follow from `precision`")
        one_of("option", option, OPTIONS)
    if inspect.isclass(target):
        constructor = _inputs_of(target, PARAMETERS)
        method = getattr(target, "forward", target.__call__)
        parameters = _inputs_of(functools.partial(method, None), INPUTS)
    else:
        constructor = None
        parameters = _inputs_of(getattr(target, "forward", target), INPUTS)

    def chosen(names: list[str]) -> dict[str, Any]:
        return {name: options[name] for name in names if name in options}

    call = Call(frozenset(parameters + (constructor or ())), **chosen(_CALL_OPTIONS))
    is_module = inspect.isclass(target) and issubclass(target, torch.nn.Module)
    claims = Claims(module=is_module, **chosen(_CLAIM_OPTIONS))
    claims.check_against(call)
    if claims.meta_init and not hasattr(target, str(claims.meta_init)):
        raise InputError(f"meta_init names no method of it: {claims.meta_init!r}")
    return Kernel(
        name,
        target,
        call,
        claims,
        parameters,
        constructor,
        flag("inplace", options.get("inplace", False)),
        PROFILES[one_of("precision", options.get("precision", "storage"), PROFILES)],
        _device(options.get("device")),
        command_for(target, name),
        None if options.get("model") is None else read_model(options["model"]),
    )


def _inputs_of(target: Callable[..., Any], known: tuple[str, ...]) -> tuple[str, ...]:
    """As with pytest's fixtures, an unknown parameter that has a default keeps it."""
    try:
        signature = inspect.signature(target)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"its parameters cannot be read, so wrap it in a function: {error}"
        ) from None
    names = []
    for name, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in known or parameter.default is parameter.empty:
            names.append(one_of("parameter", name, known))
            if parameter.kind == parameter.POSITIONAL_ONLY:
                raise InputError(f"{name} is positional-only, but inputs are passed by name")
    return tuple(names)


def _device(name: str | torch.device | None) -> torch.device:
    try:
        return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except (RuntimeError, TypeError):
        raise InputError(f"unknown device {name!r}") from None


def command_for(target: object, name: str) -> str:
    source = getattr(inspect.getmodule(target), "__file__", None)
    if source is None:
        return f"{getattr(target, '__module__', 'TARGET')}:{name}"
    path = Path(source)
    here = Path.cwd()
    return shlex.quote(f"{path.relative_to(here) if path.is_relative_to(here) else path}:{name}")


def _copy(function: Declared) -> Declared:
    @functools.wraps(function, updated=())
    def declared(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    return cast("Declared", declared)
