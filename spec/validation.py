"""Checks on parameters. Each returns the value in plain Python form, or names what is wrong."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from reprlib import repr as brief

MAX_WIDTH = 16_384
MAX_POSITION = 2**31
# Keeps every frequency, and its product with a position, a normal float32.
MAX_PARAMETER = 1e15


class InputError(ValueError):
    """Something that the user gave is wrong. The message says what, in one line."""


def printable(text: str) -> str:
    """Escapes what a terminal would act on, so that the user's text stays text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def whole(name: str, value: object, low: int = 1, high: int = MAX_POSITION) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be an integer, not {brief(value)}")
    if not low <= int(value) <= high:
        raise InputError(f"{name} must be from {low:,} to {high:,}, not {brief(value)}")
    return int(value)


def number(
    name: str, value: object, low: float = 1 / MAX_PARAMETER, high: float = MAX_PARAMETER
) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputError(f"{name} must be a number, not {brief(value)}")
    if value < low or not value <= high:  # written so that NaN is refused
        raise InputError(f"{name} must be from {low:g} to {high:g}, not {brief(value)}")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {brief(value)}")
    return value


def listed(name: str, value: object) -> tuple[object, ...]:
    if isinstance(value, str | bytes | dict) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a list, not {brief(value)}")
    return tuple(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    near = get_close_matches(value, choices, n=1) if isinstance(value, str) else []
    advice = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(choices)}"
    raise InputError(f"unknown {name} {brief(value)}: {advice}")


def settle(frozen: object, **fields: object) -> None:
    """Store checked values on a frozen dataclass, from its `__post_init__`."""
    for name, value in fields.items():
        object.__setattr__(frozen, name, value)
