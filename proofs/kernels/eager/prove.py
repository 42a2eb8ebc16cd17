"""Proves one invocation of an eager function: each element is the specification's polynomial."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
import sympy
import torch
from sympy import Expr, Symbol

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.eager.memory import Symbolic, depends, places, read
from ropespec.proofs.kernels.eager.operations import Complex, Values
from ropespec.proofs.kernels.eager.tracing import Tracer
from ropespec.proofs.kernels.evidence import Evidence, Suspect
from ropespec.proofs.kernels.expected import (
    Index,
    at_pair,
    expected,
    position,
    served_pair,
    table_row,
)
from ropespec.proofs.kernels.frequencies import constants, deviation
from ropespec.proofs.kernels.functions import alike, contrast
from ropespec.proofs.kernels.harness import Harness
from ropespec.proofs.kernels.isolation import (
    Isolation,
    LaunchesTriton,
    Raised,
    TracedCall,
    carve,
    operands_of,
    uncollected,
    wrong_results,
)
from ropespec.proofs.kernels.polynomial import Poly, element, evaluate, poly, unknown, wave
from ropespec.proofs.kernels.queries import identity
from ropespec.proofs.kernels.questions import Answers
from ropespec.proofs.kernels.sizes import fixed_sizes
from ropespec.proofs.kernels.slots import Mappings, over_mappings
from ropespec.proofs.kernels.stages import as_bshd, by_slot, placed, transformed
from ropespec.proofs.terms import substitute
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.strides import Operand, Strides
from ropespec.spec.channels import column
from ropespec.spec.rotation import p, u, v

# These are about launches, and torch's own operations are trusted to meet them.
NOT_APPLICABLE = ("grid", "hints", "overflow", "bounds", "disjoint", "covered")
_SEES_PADDING = "eager code sees all tokens at once, so each choice of padding takes a run"


@dataclass(frozen=True)
class _Reader:
    boundaries: tuple[int, ...]  # cu_seqlens, if it is known

    def integer(self, term: Expr, at: Mapping[Symbol, Poly]) -> Poly:
        if all(value.constant is not None for value in at.values()):
            return poly(_whole(term, *((symbol, value.constant) for symbol, value in at.items())))
        return poly(evaluate(term, at.__getitem__))

    def loaded(self, tensor: str, index: Index) -> Poly:
        if tensor == "cu_seqlens" and self.boundaries:
            return poly(self.boundaries[index[0].at({})])
        return unknown(element(tensor, index))

    def sequence_of(self, token: Poly) -> Poly:
        if not self.boundaries:
            raise NotUnderstood("positions that come from cu_seqlens")
        return poly(bisect_right(self.boundaries, token.at({})) - 1)


@cache
def _whole(term: Expr, *at: tuple[Symbol, Any]) -> int:
    return int(substitute(term, dict(at)))


@uncollected()
def prove_eager(
    harness: Harness, invocation: Invocation[Any], evidence: Evidence, answers: Answers
) -> set[str]:
    """What it discharges. Raises `NotUnderstood`, `Declined` or `LaunchesTriton`."""
    prove = partial(_prove_packed_as, harness, invocation, evidence, answers)
    return set.intersection(
        *(
            over_mappings(invocation, evidence, partial(prove, packing), lambda *_: _SEES_PADDING)
            for packing in _packings(invocation)
        )
    )


def _packings(invocation: Invocation[int]) -> list[tuple[int, ...]]:
    """Every value that cu_seqlens can have, so that the kernel may do with it what it likes."""
    if not invocation.signature.takes("cu_seqlens"):
        return [()]
    tokens, count = invocation.sizes.tokens, invocation.sizes.batch
    return [
        (0, *inner, tokens) for inner in combinations_with_replacement(range(tokens + 1), count - 1)
    ]


def _prove_packed_as(
    harness: Harness,
    invocation: Invocation[Any],
    evidence: Evidence,
    answers: Answers,
    boundaries: tuple[int, ...],
    mappings: Mappings,
) -> set[str]:
    isolation = Isolation(evidence, answers, Symbolic, depends)
    tracer = Tracer(isolation, positions_below(harness, invocation), mappings)

    def call(tensors: Mapping[str, Symbolic]) -> TracedCall:
        bound = harness.bind(invocation)
        try:
            with tracer:
                return isolation.call(bound, invocation, tensors, harness.declines)
        finally:
            if isolation.state.reaches_triton():
                raise LaunchesTriton

    return prove_elements(invocation, evidence, tracer, call, boundaries)


def positions_below(harness: Harness, invocation: Invocation[Any]) -> int:
    """The rows of the cache, if there is one."""
    return fixed_sizes(invocation).get("P", harness.max_position)


def prove_elements(
    invocation: Invocation[Any],
    evidence: Evidence,
    tracer: Tracer,
    call_with: Callable[[Mapping[str, Symbolic]], TracedCall],
    boundaries: tuple[int, ...] = (),
) -> set[str]:
    """Has the kernel called on unknowns, and holds each element to the specification's."""
    signature, sizes, isolation = invocation.signature, fixed_sizes(invocation), tracer.isolation
    mappings, slots = tracer.mappings, tracer.mappings.slots
    listed = {name: each for name, each in (("cu_seqlens", boundaries), ("slots", slots)) if each}

    def suspect(obligation: str, what: str, line: str = "") -> None:
        indices: Any = {(name, (n,)): at for name in listed for n, at in enumerate(listed[name])}
        evidence.suspects.append(Suspect(obligation, invocation, sizes, what, line, indices))

    laid_out = operands_of(invocation)
    originals = {name: _unknowns(invocation, name, each) for name, each in laid_out.items()}
    tensors = {
        name: tracer.fresh(carve(operand).zero_(), originals[name])
        for name, operand in laid_out.items()
    }
    known: Any = {
        name: torch.tensor(each, dtype=tensors[name].dtype).reshape(tensors[name].shape)
        for name, each in listed.items()
    }
    if mappings.vary:
        twin = known.pop("slots")
        tensors["slots"] = tracer.fresh(twin, mappings.elements().reshape(twin.shape))
    before = {name: np.array(tensor.memory.cells) for name, tensor in tensors.items()}
    try:
        call = call_with(tensors | known)
    except Raised as error:
        evidence.doubt(str(error), "inputs", "values", "gradient")
        suspect("result", str(error))
        return set()
    if wrong := wrong_results(invocation, tensors, call.results):
        evidence.doubt(wrong, "inputs", "values", "gradient")
        suspect("result", wrong)
        return set()
    discharged = {"result"}

    for name in invocation.signature.tensors:
        memory, own = tensors[name].memory, places(tensors[name])
        changed = np.asarray(memory.cells != before[name])
        if name in (*signature.data, *signature.caches):
            # A view's gaps are undefined, whatever is written there.
            written = np.asarray(memory.lines != None)  # noqa: E711
            written[own] = False
            changed |= written
            changed[own] &= name not in signature.writable
        if changed.any():
            suspect("inputs", f"the kernel changes {name}", _line(tensors[name], changed.argmax()))
    for name, tensor in known.items():
        if tuple(tensor.flatten().tolist()) != listed[name]:
            suspect("inputs", f"the kernel changes {name}")
    discharged.add("inputs")
    # Many calls differ only in how their elements are stored.
    dense = Strides.CONTIGUOUS
    stored_plainly = replace(
        invocation,
        dtype="float32",
        strides=dense,
        others=(),
        gradient=invocation.gradient and dense,
    )
    values, transposed, rows = _specified(stored_plainly, boundaries)
    outputs = placed(invocation, originals, slots, *values)
    forward = dict(zip((*signature.results, *signature.caches), call.results, strict=True))
    for obligation, results in (("values", forward), ("gradient", call.gradients)):
        for name, result in results.items():
            if result is None:
                suspect(obligation, f"no gradient reaches {name}")
                continue
            if isinstance(result, Symbolic) and result.memory.owner is not isolation:
                raise NotUnderstood("the kernel returns a tensor from an earlier call")
            gradient = obligation == "gradient"
            wanted = transposed[name] if gradient else outputs[name]
            got = read(result)
            if at := _first_difference(got, wanted, invocation, evidence):
                label = name if name in signature.caches else f"the result {name}"
                place = element(f"{name}.grad" if gradient else label, at)
                line = _line(result, places(result)[at]) if isinstance(result, Symbolic) else ""
                given = f"with slots {list(slots)}, " * bool(slots)
                told = f"is {got[at].abridged}, and should be {wanted[at]}"
                told = contrast(got[at], wanted[at]) if signature.stages else told
                suspect(obligation, f"{given}{place} {told}", line)
            else:
                first = (0,) * (got.ndim - 1)
                for one, other in zip(got[first], wanted[first], strict=True):
                    if one == other:
                        evidence.queries.setdefault(identity(one, other), obligation)
        if results:
            discharged.add(obligation)
    if mappings.vary:
        if not all(depends(forward[name]) for name in signature.caches):
            raise NotUnderstood("a cache that is returned holds nothing of the inputs")
        arranged = partial(by_slot, invocation)
        mappings.check_stores(
            {
                n: (forward[n].memory, arranged(n, places(forward[n])), arranged(n, originals[n]))
                for n in signature.caches
            }
        )
    for row, line in tracer.cache.looked_up.items():
        if row not in rows:
            evidence.doubt(f"row {row} may be outside the cache ({line})", "values")
    return discharged


@lru_cache(maxsize=4)
def _specified(
    invocation: Invocation[Any], boundaries: tuple[int, ...]
) -> tuple[tuple[dict[str, Values], dict[str, Values]], dict[str, Values], set[Poly]]:
    """The values, the gradients, and the rows of the table that are known to be in it."""
    operands = operands_of(invocation)
    caches = invocation.signature.caches
    inputs = {n: _unknowns(invocation, n, each) for n, each in operands.items() if n not in caches}
    rows = set(np.ravel(inputs.get("positions", [])))

    def rotated(name: str, source: Values, gradient: bool = False) -> Values:
        return _expected(invocation, name, gradient, source, rows, _Reader(boundaries))

    gradients = {n: rotated(n, inputs[f"grad_{n}"], True) for n in invocation.upstream()}
    return transformed(invocation, inputs, rotated), gradients, rows


def _first_difference(
    got: Values, wanted: Values, invocation: Invocation[Any], evidence: Evidence
) -> tuple[int, ...] | None:
    for at in map(tuple, np.argwhere(got != wanted).tolist()):
        if wanted[at] is None or (invocation.signature.stages and alike(got[at], wanted[at])):
            continue
        computed = invocation.signature.scope.computes_table
        if not computed or (apart := deviation(got[at], wanted[at])) is None:
            return at
        evidence.deviation = max(evidence.deviation, apart)
    return None


def _line(tensor: Symbolic, cell: Any) -> str:
    return "" if tensor.memory.lines is None else str(tensor.memory.lines[cell] or "")


def _unknowns(invocation: Invocation[Any], name: str, operand: Operand[int]) -> Values:
    return _named(name, operand.shape, served_pair(invocation, name)).copy()


@lru_cache(maxsize=32)  # a paged cache has many elements, and most calls have the same one
def _named(name: str, shape: tuple[int, ...], served: Expr) -> Values:
    values = np.empty(shape, dtype=object)
    for *row, last in np.ndindex(values.shape):
        index = (*row, last if served == column else _whole(served, (column, last)))
        if name == "freqs_cis":
            parts = (unknown(element(f"{name}.{part}", index)) for part in ("real", "imag"))
            values[*row, last] = Complex(*parts)
        else:
            values[*row, last] = unknown(element(name, index))
    return values


def _expected(
    invocation: Invocation[Any],
    name: str,
    gradient: bool,
    source: Values,
    rows: set[Poly],
    reader: _Reader,
) -> Values:
    """Adds to `rows` those that the specification reads."""
    spec, result = expected(invocation, name, gradient), source.copy()
    before, after = (as_bshd(array, invocation.signature.layout) for array in (source, result))
    for pair in range(len(spec.window) // 2):
        first, second = (at_pair(channel, pair) for channel in spec.sources)
        columns = {symbol: at_pair(at, pair) for symbol, (_, at) in spec.entries.items()}
        varying = columns or [p]
        known: dict[Expr, Any] = {u: before[..., first], v: before[..., second]}
        known |= {symbol: np.empty((*before.shape[:2], 1), dtype=object) for symbol in varying}
        known |= {} if columns else constants(invocation.rope, pair)
        for row, token in product(*map(range, before.shape[:2])):
            place = invocation, reader, poly(row), poly(token), poly(pair)
            if not columns:
                known[p][row, token] = position(*place)
                continue
            index = table_row(*place)
            rows.add(index[0])
            for symbol, (tensor, _) in spec.entries.items():
                known[symbol][row, token] = unknown(element(tensor, (*index, columns[symbol])))
        for target, value in zip(spec.targets, spec.values, strict=True):
            after[..., at_pair(target, pair)] = evaluate(value, _leaves(known))
    return result


def _leaves(known: Mapping[Expr, Values]) -> Callable[[Expr], Any]:
    def leaf(term: Expr) -> Any:
        if isinstance(term, sympy.cos | sympy.sin):
            return np.frompyfunc(wave, 2, 1)(term.func.__name__, evaluate(term.args[0], leaf))
        return known[term]

    return leaf
