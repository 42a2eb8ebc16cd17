"""`Adapter`: the source that wires a subject to the harness. What is printed is what is run."""

import inspect
import re
import textwrap
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from typing import Any

from ropespec.conformance import frameworks
from ropespec.conformance.detect.spelling import IMPORTS, spelled
from ropespec.conformance.detect.subject import FLAG, Subject, optional
from ropespec.conformance.detect.wiring import DEVICE, Wiring, wirings
from ropespec.conformance.frameworks.base import Framework
from ropespec.conformance.kernel import Kernel, declare
from ropespec.spec.call.parameters import PARAMETERS, SETTINGS, TABLES
from ropespec.spec.storage.layout import LAYOUTS

Options = dict[str, Any]

_WIDEST = 100
_BEST_DEVICE = '"cuda" if torch.cuda.is_available() else "cpu"'


@dataclass(frozen=True, eq=False)
class Adapter:
    subject: Subject
    wiring: Wiring
    layout: str

    @property
    def _roles(self) -> list[tuple[str, Parameter]]:
        """Without the flags that keep their defaults."""
        every = [*self.subject.parameters.items(), *(self.subject.constructor or {}).items()]
        return [(r, p) for r, p in every if r in self.wiring.passes or not r.startswith(FLAG)]

    @property
    def left_out(self) -> list[str]:
        """The optional parameters that it knows of and does not use."""
        return [p.name for role, p in self._roles if role not in self.wiring.passes]

    @property
    def complete(self) -> bool:
        return all(optional(p) or role in self.wiring.passes for role, p in self._roles)

    @cached_property
    def direct(self) -> bool:
        """Whether the decorator alone will do."""
        wiring = self.wiring
        named = all(
            wiring.passes.get(role) == p.name and p.kind != Parameter.POSITIONAL_ONLY
            for role, p in self._roles
        )
        parameters = {p.name for _, p in self._roles}
        told = not parameters.isdisjoint((*SETTINGS, *TABLES))
        return named and told and not wiring.before and not wiring.returns

    @property
    def name(self) -> str:
        """Each setting of the flags has its own, so that all can be pasted into one file."""
        changed = (
            f"_{flag.name}_{value.lower()}"
            for flag in self.subject.flags
            if (value := self.wiring.passes.get(FLAG + flag.name)) and value != str(flag.default)
        )
        suffix = "".join(changed) or "_pinned"
        if self.subject.constructor is not None:
            suffix = suffix.title().replace("_", "")
        return self.subject.name.rpartition(".")[2] + suffix

    @property
    def _root(self) -> str:
        return self.subject.name.partition(".")[0]

    @property
    def _callee(self) -> str:
        """The subject under a name that the adapter's own names do not hide."""
        hidden = self._root in (*PARAMETERS, *IMPORTS, "result", "self")
        return f"_{self.subject.name}" if hidden else self.subject.name

    def _text(self, options: Options) -> str:
        framework = frameworks.load(options.get("framework", frameworks.DEFAULT))
        lines = self._definition(framework, options.get("device"))
        return spelled("\n".join(lines), framework.name)

    def _definition(self, framework: Framework, device: str | None) -> list[str]:
        """`device` is the declared one. Only a constructor needs it, as it is handed no tensor."""
        subject, wiring = self.subject, self.wiring
        tensor = min(wiring.takes, key=PARAMETERS.index, default="")
        arguments = self._arguments(subject.parameters, f"{tensor}.device")
        inputs = [*sorted(wiring.takes, key=PARAMETERS.index), *_parameters_in(arguments)]
        if subject.constructor is None:
            if not set(inputs) & {*SETTINGS, *TABLES}:
                inputs.append("config")  # unused, but it tells the harness what to expect
            return [f"def {self.name}({', '.join(inputs)}):", *self._body(self._callee, arguments)]

        best = _BEST_DEVICE if framework.name == "torch" else "None"
        built = self._arguments(subject.constructor, literal(device) if device else best)
        is_module = framework.is_module(subject.member)  # type: ignore[arg-type]
        method = "forward" if hasattr(subject.member, "forward") and not is_module else None
        taken = ", ".join(inputs)
        call = self._body(f"self.inner.{method}" if method else "self.inner", arguments)
        return [
            f"class {self.name}{'(torch.nn.Module)' if is_module else ''}:",
            f"    def __init__(self, {', '.join(_parameters_in(built) or ['config'])}):",
            *["        super().__init__()"] * is_module,
            *_call(f"self.inner = {self._callee}", built, " " * 8),
            "",
            f"    def {'__call__' if framework.name == 'mlx' else 'forward'}(self, {taken}):",
            *(f"    {line}" for line in call),
        ]

    def _arguments(self, parameters: Mapping[str, Parameter], device: str) -> list[str]:
        passes = {role: text.replace(DEVICE, device) for role, text in self.wiring.passes.items()}
        return [
            passes[role] if p.kind == Parameter.POSITIONAL_ONLY else f"{p.name}={passes[role]}"
            for role, p in parameters.items()
            if role in passes
        ]

    def _body(self, callee: str, arguments: list[str]) -> list[str]:
        wiring, indent = self.wiring, " " * 4
        start = f"result = {callee}" if "result" in "".join(wiring.returns) else callee
        start = start if wiring.returns else f"return {callee}"
        return [
            *(indent + line for line in wiring.before),
            *_call(start, arguments, indent),
            *(indent + line for line in wiring.returns),
        ]

    @cached_property
    def _config_classes(self) -> list[type]:
        kinds = [p.annotation for role, p in self._roles if role == "config"]
        return kinds if ".from_dict(" in self.wiring.passes.get("config", "") else []

    @cached_property
    def _functions(self) -> dict[object, Callable[..., Any]]:
        return {}

    def _function(self, options: Options) -> Callable[..., Any]:
        if self.direct:
            return self.subject.member
        # Only identifiers of the user's reach this source.
        root, *path = self._callee.split(".")
        member: Any = self.subject.member
        for part in reversed(path):
            member = types.SimpleNamespace(**{part: member})
        names = {c.__name__: c for c in self._config_classes} | {root: member}
        text = self._text(options)
        exec(compile("\n".join([*_imports(text), text]), "<adapter>", "exec"), names)
        function: Callable[..., Any] = names[self.name]
        return function

    def kernel(self, options: Options) -> Kernel:
        if (key := (options.get("framework"), options.get("device"))) not in self._functions:
            self._functions[key] = self._function(options)
        return declare(self._functions[key], **options)

    def source(self, options: Options, module: str | None) -> str:
        """What to paste: below the subject, or anywhere if `module` is where to import it from."""
        member = self.subject.member
        decorator = _call("@ropespec.kernel", [_option(*each) for each in options.items()], "")
        has_def = inspect.isfunction(member) or inspect.isclass(member)
        if self.direct and has_def and not module and member.__name__ == self.subject.name:
            return "\n".join(decorator)
        text = "\n".join([*decorator, self._text(options)])
        lines = _imports(text)
        lines += [f"from {c.__module__} import {c.__name__}" for c in self._config_classes]
        if module:
            lines.append(f"from {module} import {self._root}")
        if self._callee != self.subject.name:
            lines.insert(len(lines) if module else 0, f"_{self._root} = {self._root}")
        return "\n".join([*lines, "", "", text])


def adapters_for(subject: Subject, layouts: Iterable[str] = LAYOUTS) -> list[Adapter]:
    """The simplest first."""
    every = (
        Adapter(subject, wiring, layout)
        for layout in layouts
        for wiring in wirings(subject, layout)
        if not (wiring.shared and layout == "thd")
    )
    return sorted((a for a in every if a.complete), key=lambda adapter: adapter.wiring.cost)


def literal(value: object) -> str:
    """Options hold only our own words, so no string has a quote in it."""
    return repr(value).replace("'", '"')


def _imports(source: str) -> list[str]:
    return [line for name, line in IMPORTS.items() if re.search(rf"(?<![\w.]){name}\.", source)]


def _parameters_in(arguments: list[str]) -> list[str]:
    expressions = " ".join(argument.rpartition("=")[2] for argument in arguments)
    return [name for name in SETTINGS if re.search(rf"\b{name}\b", expressions)]


def _call(start: str, arguments: list[str], indent: str) -> list[str]:
    line = f"{indent}{start}({', '.join(arguments)})"
    if len(line) <= _WIDEST:
        return [line]
    return [f"{indent}{start}(", *(f"{indent}    {a}," for a in arguments), f"{indent})"]


def _option(name: str, value: object) -> str:
    if not isinstance(value, dict):
        return f"{name}={literal(value)}"
    lines = textwrap.TextWrapper(_WIDEST, " " * 8, " " * 12)
    entries = (lines.fill(f"{literal(key)}: {literal(each)},") for key, each in value.items())
    return "\n".join([f"{name}={{", *entries, "    }"])
