"""A subject with boolean flags is one kernel for each setting of them, and each is detected."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from ropespec.conformance.detect.adapter import literal
from ropespec.conformance.detect.result import Detection
from ropespec.conformance.detect.subject import Flag, Setting, Subject, Unreadable, unknown
from ropespec.conformance.kernel import declaration_of
from ropespec.spec.validation import InputError, printable

# The whole suite is run for each setting, so more flags than this are changed one at a time.
_MOST_COMBINED = 3


def settings_of(flags: Sequence[Flag], held: Setting) -> list[Setting]:
    """The one with the defaults comes first."""
    usual = {flag.name: flag.default is not False for flag in flags} | dict(held)
    free = [name for name in usual if name not in held]
    if len(free) > _MOST_COMBINED:
        return [usual, *(usual | {name: not usual[name]} for name in free)]
    values = product(*((usual[name], not usual[name]) for name in free))
    return [usual | dict(zip(free, each, strict=True)) for each in values]


def for_each_setting(
    member: Any, name: str, held: Setting, detect: Callable[[Setting], Detection]
) -> list[Detection]:
    """`held` has the flags that the user has set."""
    try:
        flags = Subject.of(member, name).flags
    except Unreadable:
        return [detect({})]  # which says why
    if strangers := held.keys() - {flag.name for flag in flags}:
        known = ", ".join(flag.name for flag in flags) or "none"
        raise InputError(f"{name} has no flag {min(strangers)!r}: it has {known}")
    if declaration_of(member):  # a declaration speaks of the defaults
        return [detect(held)]
    free = [flag for flag in flags if flag.name not in held]
    found = [detect(setting) for setting in settings_of(flags, held)]
    guessed = [flag.name for flag in free if flag.guessed]
    if guessed and not any(each.confirmed for each in found):
        why = f"not identified: {unknown(guessed[0])}. True and False were tried"
        return [Detection(name, "undecided", why)]
    return [_in_doubt(each, free) for each in found]


def _in_doubt(found: Detection, flags: Sequence[Flag]) -> Detection:
    """A flag with an unknown name may be meant to give something other than RoPE."""
    odd = [f for f in flags if not f.known and found.flags[f.name] != f.default]
    if found.confirmed or not odd:
        return found
    note = f"That may be what {' or '.join(flag.name for flag in odd)} is for: --flag holds it."
    counts = found.answered or any(flag.required for flag in odd)
    return replace(found, verdict="undecided", notes=(*found.notes, note), counts=counts)


def overview(found: Sequence[Detection]) -> str:
    """A row for each setting, with the options in which it differs from another."""
    options = [{**each.convention, **(each.options or {})} for each in found if each.confirmed]
    names = dict.fromkeys(name for each in options for name in each if name != "model")
    varied = [name for name in names if any(o.get(name) != options[0].get(name) for o in options)]

    def rows() -> Iterator[str]:
        width = max(len(each.setting) for each in found)
        for each in found:
            own: Mapping[str, Any] = {**each.convention, **(each.options or {})}
            facts = [f"{name}={literal(own[name])}" for name in varied if name in own]
            what = ", ".join(facts) if each.confirmed else "not identified"
            yield f"  {each.setting:<{width}}  {each.verdict:<9}  {what}".rstrip()

    lines = [f"{found[0].name} has flags. Each setting is declared on its own, below:", *rows()]
    return "\n".join(map(printable, lines))
