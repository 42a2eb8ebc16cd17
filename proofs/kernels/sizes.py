"""An invocation's sizes, under the names that proofs give them.

They are B rows of S tokens, and P rows of a cache. When sequences are packed, S counts every token.
Each is an integer, or a polynomial in a proof for all sizes.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ropespec.proofs.kernels.polynomial import Poly, poly
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.signature import Signature

_FIELDS = {"B": "batch", "S": "tokens", "P": "cache_rows"}


def size_names(signature: Signature) -> tuple[str, ...]:
    has_rows = not signature.packed or signature.takes("cu_seqlens")
    return ("B",) * has_rows + ("S",) + ("P",) * signature.whole_cache


def fixed_sizes(invocation: Invocation[Any]) -> dict[str, int]:
    """Empty for an invocation that stands for all sizes."""
    sizes = {n: getattr(invocation.sizes, _FIELDS[n]) for n in size_names(invocation.signature)}
    return {name: size for name, size in sizes.items() if isinstance(size, int)}


def resized(invocation: Invocation[Any], sizes: Mapping[str, int | Poly]) -> Invocation[Any]:
    """A size that this invocation does not have is ignored."""
    names = size_names(invocation.signature)
    changes: dict[str, Any] = {_FIELDS[n]: poly(sizes[n]).constant or sizes[n] for n in names}
    return replace(invocation, sizes=replace(invocation.sizes, **changes))
