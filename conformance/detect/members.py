"""Finds what a TARGET names. Unlike `check`, this looks at what is not declared too."""

import inspect
from contextlib import suppress
from typing import Any

from ropespec.conformance.detect.adapter import adapters_for
from ropespec.conformance.detect.bench import Bench
from ropespec.conformance.detect.candidates import candidates_for
from ropespec.conformance.detect.subject import FLAG, Subject, Unreadable
from ropespec.conformance.kernel import declaration_of
from ropespec.conformance.targets import import_source, load_members
from ropespec.spec.validation import InputError


def members_of(target: str) -> tuple[str, dict[str, Any]]:
    """The file or module, and the members by name."""
    whole = ":" not in target or target.endswith(".py")
    return (target, _kernels_in(target)) if whole else load_members(target)


def _kernels_in(source: str) -> dict[str, Any]:
    module = import_source(source)
    own = {
        name: member
        for name, member in vars(module).items()
        if callable(member) and getattr(member, "__module__", None) == module.__name__
    }
    declared = {name: member for name, member in own.items() if declaration_of(member)}
    if found := declared or {name: m for name, m in own.items() if _looks_like_a_kernel(m, name)}:
        return found
    raise InputError(f"nothing in {source} has a kernel's parameters: name one, as {source}:name")


def _looks_like_a_kernel(member: Any, name: str) -> bool:
    with suppress(Unreadable, InputError):
        subject = Subject.of(member, name)
        # Data alone is also what a helper such as rotate_half takes.
        roles = {role for role in subject.parameters if not role.startswith(FLAG)}
        helper = inspect.isfunction(member) and roles <= {"x", "q", "k"}
        # Any function may have a parameter that is unknown, so then it must plainly be a kernel.
        if any(flag.guessed for flag in subject.flags):
            helper |= not (roles & {"x", "q"} and roles & {"cos", "table", "positions"})
        options = {"framework": subject.frameworks[0]}
        return not (helper or name[0] == "_") and any(
            candidates_for(Bench.in_process(subject), adapters_for(subject), "float32", options)
        )
    return False
