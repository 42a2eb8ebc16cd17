"""Stand-ins for the builtins that would fix a symbolic size at one value."""

from collections.abc import Callable
from typing import Any

import torch


def _int(*arguments: Any, **keywords: Any) -> Any:
    if len(arguments) == 1 and not keywords:
        (value,) = arguments
        if torch.is_tensor(value) and value.dtype in (torch.int32, torch.int64):
            return value.item()
        if isinstance(value, torch.SymInt | torch.SymFloat):
            return torch.sym_int(value)  # type: ignore[no-untyped-call]
    return int(*arguments, **keywords)


def _len(value: Any) -> Any:
    return value.shape[0] if torch.is_tensor(value) and value.ndim else len(value)


def _isinstance(value: Any, kinds: Any) -> bool:
    """In a real call, a size is an int."""
    for symbolic, plain in ((torch.SymInt, 0), (torch.SymFloat, 0.0), (torch.SymBool, False)):
        if isinstance(value, symbolic):
            return isinstance(plain, kinds)
    return isinstance(value, kinds)


STAND_INS: dict[str, Callable[..., Any]] = {"int": _int, "len": _len, "isinstance": _isinstance}
