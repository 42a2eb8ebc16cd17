"""`@ropespec.kernel`: what a kernel takes, and what it claims to do."""

import functools
import inspect
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, cast, overload

from ropespec.conformance import frameworks
from ropespec.conformance.frameworks.base import Framework
from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.spec.call.parameters import PARAMETERS, SETTINGS
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.stages import left_at_default
from ropespec.spec.config import Model
from ropespec.spec.precision import PROFILES, Precision
from ropespec.spec.validation import InputError, one_of

Declared = TypeVar("Declared", bound=Callable[..., Any])

_ATTRIBUTE = "__ropespec_kernel__"
_SIGNATURE_OPTIONS = list(Signature.options())
_OF_FRAMEWORK = ("modes", "has_strides", "compiler", "usually_compiled")
_CAPABILITY_OPTIONS = [
    each.name for each in fields(Capabilities) if each.name not in ("module", *_OF_FRAMEWORK)
]
OPTIONS = (*_SIGNATURE_OPTIONS, *_CAPABILITY_OPTIONS, "precision", "framework", "device", "model")


@dataclass
class DeviceHistory:
    """What a kernel's calls with tensors on the CPU have shown so far."""

    ran_on_cpu: bool = False
    needs_gpu: bool = False  # it runs only when it is told that they are on a GPU
    faults: set[str] = field(default_factory=set)  # errors that owe nothing to the device
    served: set[object] = field(default_factory=set)  # the probe and the config of each call


@dataclass(frozen=True)
class Kernel:
    name: str
    function: Callable[..., Any]  # or a class, whose instances are called
    signature: Signature
    capabilities: Capabilities
    parameters: tuple[str, ...]  # of each call
    constructor: tuple[str, ...] | None  # its parameters, for a class
    precision: Precision
    framework: Framework
    device: str
    stated: frozenset[str]  # the options that were given
    command: str  # the arguments of `ropespec check` that name this kernel
    model: Model | None = None  # for a kernel that is built for one model's parameters
    history: DeviceHistory = field(default_factory=DeviceHistory, compare=False, repr=False)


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


def redeclared(kernel: Kernel, options: Mapping[str, Any]) -> Kernel:
    """With some options of its capabilities replaced, as flags replace those of a preset."""
    try:
        capabilities = replace(kernel.capabilities, **options)
        capabilities.check_against(kernel.signature)
    except InputError as error:
        raise InputError(f"kernel {kernel.name}: {error}") from None
    return replace(kernel, capabilities=capabilities)


def on_device(kernel: Kernel, requested: object) -> Kernel:
    """As if it had declared that device, unless that is None. This machine must have it."""
    if requested is None:
        return kernel
    device = kernel.framework.device(requested)
    if reason := kernel.framework.lacks(device):
        raise InputError(reason)
    return replace(kernel, device=device, stated=kernel.stated | {"device"})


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
        constructor = _inputs_of(target, SETTINGS, {})
        method = getattr(target, "forward", target.__call__)
        parameters = _inputs_of(functools.partial(method, None), PARAMETERS, options)
    else:
        constructor = None
        parameters = _inputs_of(getattr(target, "forward", target), PARAMETERS, options)

    def chosen(names: list[str]) -> dict[str, Any]:
        return {name: options[name] for name in names if name in options}

    signature = Signature.declared(parameters + (constructor or ()), **chosen(_SIGNATURE_OPTIONS))
    framework = frameworks.load(options.get("framework", frameworks.DEFAULT))
    is_module = inspect.isclass(target) and framework.is_module(target)
    given = {name: getattr(framework, name) for name in _OF_FRAMEWORK}
    capabilities = Capabilities(module=is_module, **given, **chosen(_CAPABILITY_OPTIONS))
    capabilities.check_against(signature)
    if capabilities.backward and not framework.has_gradients:
        raise InputError(f"backward=True claims gradients, and {framework.name} has none")
    if capabilities.meta_init and not hasattr(target, str(capabilities.meta_init)):
        raise InputError(f"meta_init names no method of it: {capabilities.meta_init!r}")
    return Kernel(
        name,
        target,
        signature,
        capabilities,
        parameters,
        constructor,
        PROFILES[one_of("precision", options.get("precision", "storage"), PROFILES)],
        framework,
        framework.device(options.get("device")),
        frozenset(options),
        command_for(target, name),
        _model(options.get("model")),
    )


def _inputs_of(
    target: Callable[..., Any], known: tuple[str, ...], options: Mapping[str, Any]
) -> tuple[str, ...]:
    """As with pytest's fixtures, an unknown parameter that has a default keeps it."""
    try:
        signature = inspect.signature(target)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"its parameters cannot be read, so wrap it in a function: {error}"
        ) from None
    names, optional = [], []
    for name, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in known:
            names.append(name)
            optional += [name] * (parameter.default is not parameter.empty)
        elif parameter.default is parameter.empty:
            raise InputError(_unknown_parameter(name, known))
    idle = left_at_default(optional, set(names) - set(optional), options)
    names = [name for name in names if name not in idle]
    for name in names:
        if signature.parameters[name].kind == inspect.Parameter.POSITIONAL_ONLY:
            raise InputError(f"{name} is positional-only, but inputs are passed by name")
    return tuple(names)


def _unknown_parameter(name: str, known: tuple[str, ...]) -> str:
    """Engines' names are often ours with more words, as `slot_mapping` and `position_ids` are."""
    near = [each for word in (name, *name.split("_")) for each in get_close_matches(word, known, 1)]
    advice = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}."
    others = "Names select the inputs, so rename it, wrap the kernel, or give it a default"
    return f"unknown parameter {name!r}: {advice} {others}"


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


def _model(source: Any) -> Model | None:
    if source is None:
        return None
    from ropespec.spec.config.reader import read_model  # most checks need not load the formats

    return read_model(source)
