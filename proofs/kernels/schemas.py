"""What both methods need to know about torch's operations."""

from typing import Any

import torch

from ropespec.proofs.kernels import NotUnderstood
from ropespec.spec.precision import FORMATS

UNINITIALISED = frozenset(
    {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
)
# These take only a shape from their argument. Each is given with its value, if that is fixed.
FILLED = {
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), 1),
    **dict.fromkeys(("full", "full_like", "new_full"), None),
}
FLOATS = frozenset(getattr(torch, name) for name in FORMATS)


def name_of(func: Any) -> str:
    """One name for an operation and its in-place forms. Refuses those that no trace can follow."""
    if func.namespace != "aten":
        raise NotUnderstood(f"the custom operation {func} is not understood")
    if torch.Tag.nondeterministic_seeded in func.tags:
        raise NotUnderstood(f"{func} draws random numbers")
    if torch.Tag.inplace_view in func.tags:
        raise NotUnderstood(f"{func} changes a tensor's shape or memory in place")
    return str(func.overloadpacket.__name__.removesuffix("_"))


def is_composite(func: Any) -> bool:
    """torch takes such an operation apart before a trace sees it, except in inference mode."""
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    sizes = func.__name__.startswith("sym_") or func.namespace != "aten"
    return not sizes and bool(func.has_kernel_for_dispatch_key(composite))


def by_name(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    schema = func._schema.arguments
    defaults = {each.name: each.default_value for each in schema if each.has_default_value()}
    return defaults | dict(zip((each.name for each in schema), args, strict=False)) | kwargs


def check_cast(source: torch.dtype, result: torch.dtype, operation: str) -> None:
    """Only a change of precision counts as the identity. Each method checks that integers fit."""
    whole = (torch.int32, torch.int64)
    inexact = {source.to_real(), result.to_real()} <= FLOATS
    if not (source in whole and result in whole) and (
        not inexact or (source.is_complex and not result.is_complex)
    ):
        raise NotUnderstood(f"{operation} turns {source} into {result}, which changes values")
