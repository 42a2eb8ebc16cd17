"""What a fused kernel's stages must make of arrays of polynomials, read from their clauses."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import cache, reduce
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr

from ropespec.proofs.clauses import Spec
from ropespec.proofs.kernels.functions import clamp, power
from ropespec.proofs.kernels.polynomial import ZERO, evaluate, exact
from ropespec.spec import qk_norm, quantisation
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.parameters import WEIGHT_OF
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.stages.cache import CacheWrite
from ropespec.spec.call.stages.context import ContextParallel
from ropespec.spec.call.stages.norm import Norm
from ropespec.spec.call.stages.packing import unpack
from ropespec.spec.call.stages.quantisation import Quantisation
from ropespec.spec.clause import Clause
from ropespec.spec.notation import sum_channels
from ropespec.spec.precision import FLOAT8
from ropespec.spec.rotation import d
from ropespec.spec.storage import cache as paged
from ropespec.spec.storage.addressing import page_size, slot
from ropespec.spec.storage.layout import H, address, channel, head

Values = NDArray[np.object_]
Slots = tuple[int, ...]  # one for each token, row after row

_PLACE = (slot, head, channel, page_size, H, d, paged.pack, paged.part_start)


def obstacles(signature: Signature, backward: bool) -> Iterator[str]:
    """What a fused kernel does that no proof covers."""
    norm, codes = signature.stage(Norm), signature.stage(Quantisation)
    if signature.stage(ContextParallel):
        yield "context parallelism"
    if norm and norm.norm == "layer":
        yield "a layer norm"
    if codes and codes.dynamic:
        yield "scales that it computes"
    if signature.stages and signature.scope.computes_table:
        yield f"a table that it computes, beside its {signature.stages[0].name}"
    if signature.stages and backward:
        yield f"gradients through its {signature.stages[0].name}"


def stage_clauses(signature: Signature) -> Iterator[Clause]:
    if signature.takes("qkv"):
        yield paged.PACKED_QKV
    if norm := signature.stage(Norm):
        yield from norm.rule.clauses
    if write := signature.stage(CacheWrite):
        layout = paged.CACHE_ADDRESSES[write.cache_layout]
        yield from (paged.SLOT, layout, paged.CACHE_WRITE, paged.CACHE_KEPT)
    if signature.stage(Quantisation):
        yield quantisation.QUANTISED


def transformed(
    invocation: Invocation[int],
    inputs: Mapping[str, Values],
    rotate: Callable[[str, Values], Values],
) -> tuple[dict[str, Values], dict[str, Values]]:
    """By the name of the data: what is returned, and what goes into a cache."""
    signature = invocation.signature
    norm, codes = signature.stage(Norm), signature.stage(Quantisation)
    data = unpack(inputs["qkv"], invocation.extents) if signature.takes("qkv") else dict(inputs)
    for name in signature.rotated:
        order = norm.norm_order if norm and norm.applies_to(name) else None
        values = _normed(invocation, name, data[name], inputs) if order == "before" else data[name]
        values = rotate(name, values)
        data[name] = _normed(invocation, name, values, inputs) if order == "after" else values

    def coded(name: str, dtype: str | None) -> Values:
        return _quantised(codes, name, dtype, data[name], inputs) if codes and dtype else data[name]

    returned = {n: coded(n, codes.out_dtype if codes else None) for n in signature.returned}
    returned |= {"v": data["v"]} if signature.takes("qkv") else {}
    return returned, {n: coded(n, codes.cache_dtype if codes else None) for n in signature.cached}


def placed(
    invocation: Invocation[int],
    inputs: Mapping[str, Values],
    slots: Slots,
    returned: Mapping[str, Values],
    stored: Mapping[str, Values],
) -> dict[str, Values]:
    """Each result and each cache after the call. An element that is not judged is None."""
    signature, found = invocation.signature, {name: each.copy() for name, each in returned.items()}
    live = np.array(slots) >= 0
    for name in signature.returned if slots else ():
        as_bshd(found[name], signature.layout)[~live.reshape(-1, invocation.extents.tokens[-1])] = (
            None
        )
    for name, where in signature.cached.items():
        into = found.setdefault(where, inputs[where].copy())
        values = as_bshd(stored[name], signature.layout).reshape(len(slots), -1)
        into.put(_entries(invocation, name, into.shape)[np.array(slots)[live]], values[live])
    return found


def as_bshd(array: NDArray[Any], layout: str) -> NDArray[Any]:
    """A view. Packed tokens are one row."""
    if layout == "thd":
        return array[None]
    return array.transpose([layout.index(axis) for axis in "bshd"])


def _normed(
    invocation: Invocation[int], name: str, values: Values, inputs: Mapping[str, Values]
) -> Values:
    norm, layout = invocation.signature.stage(Norm), invocation.signature.layout
    assert norm is not None
    result, source = np.empty_like(values), as_bshd(values, layout)
    heads, width = source.shape[2:]
    eps = dict(invocation.numbers).get("eps", norm.norm_eps)
    assert eps is not None
    weight = inputs[WEIGHT_OF[name]].reshape(-1, width) if WEIGHT_OF[name] in inputs else exact(1)
    known = {qk_norm.z: source, qk_norm.norm_weight: weight, qk_norm.norm_eps: exact(eps)}
    term = Spec(norm.rule.clauses)(qk_norm.normed, {H: heads, d: width})
    as_bshd(result, layout)[...] = _evaluated(term, known, (2, 3) if norm.rule.all_heads else (3,))
    return result


def _quantised(
    codes: Quantisation, name: str, dtype: str, values: Values, inputs: Mapping[str, Values]
) -> Values:
    scale, limit = codes.scale_of(name), sympy.Rational(codes.limit_of(FLOAT8[dtype]))
    known = {qk_norm.z: values, quantisation.code_scale: inputs[scale] if scale else exact(1)}
    term = Spec((quantisation.QUANTISED,))(quantisation.saturated, {quantisation.code_limit: limit})
    return np.asarray(_evaluated(term, known))


def _evaluated(term: Expr, known: Mapping[Expr, Any], channels: tuple[int, ...] = ()) -> Any:
    """`channels` are the axes that a sum over channels runs along."""
    if not term.args:
        return evaluate(term, known.__getitem__)
    if isinstance(term, sympy.Min | sympy.Max):
        (inner,) = (part for part in term.args if not part.is_number)
        (bound,) = (float(part) for part in term.args if part.is_number)
        ends = (-math.inf, bound) if isinstance(term, sympy.Min) else (bound, math.inf)
        return np.frompyfunc(clamp, 3, 1)(_evaluated(inner, known, channels), *ends)
    if term.is_Pow:
        return np.frompyfunc(power, 2, 1)(_evaluated(term.base, known, channels), float(term.exp))
    parts = [_evaluated(part, known, channels) for part in term.args]
    if term.func == sum_channels:
        return parts[0].sum(channels, keepdims=True, initial=ZERO)
    return reduce({sympy.Add: operator.add, sympy.Mul: operator.mul}[term.func], parts)


def by_slot(invocation: Invocation[int], where: str, elements: NDArray[Any]) -> NDArray[Any]:
    """A cache's elements, with a row for each slot."""
    parts = (name for name, own in invocation.signature.cached.items() if own == where)
    return elements.take(np.hstack([_entries(invocation, n, elements.shape) for n in parts]))


def _entries(invocation: Invocation[int], name: str, shape: tuple[int, ...]) -> NDArray[np.int64]:
    """For each slot, the places of a token's heads and channels in a cache of this shape."""
    write, widths = invocation.signature.stage(CacheWrite), invocation.extents.widths
    assert write is not None
    heads, where, own = invocation.extents.heads[name], write.cached[name], invocation.sizes
    parts = [data for data in write.cached if write.cached[data] == where]
    start = sum(widths[data] for data in parts[: parts.index(name)])
    pack = shape[-1] if where == "k_cache" else 1  # of the split layout
    sizes = own.block_size, heads, sum(map(widths.__getitem__, parts)), pack, start
    index = np.indices((own.blocks * own.block_size, heads, widths[name]))
    return np.array(_address(write.cache_layout)(*index, *sizes), int).reshape(len(index[0]), -1)


@cache
def _address(layout: str) -> Any:
    """An element's place among those of a cache, counted in the order of its axes."""
    term = Spec((paged.SLOT, paged.CACHE_ADDRESSES[layout]))(address)
    return sympy.lambdify(_PLACE, term, "numpy")
