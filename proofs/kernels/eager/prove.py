"""Proves one instance of an eager function: each element is the specification's polynomial."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol

from ropespec.proofs.kernels.eager.memory import Symbolic, places, read
from ropespec.proofs.kernels.eager.operations import Complex, Values
from ropespec.proofs.kernels.eager.tracing import Tracer
from ropespec.proofs.kernels.evidence import Evidence, NotUnderstood, Suspect
from ropespec.proofs.kernels.expected import Index, at_pair, expected, served_pair, table_row
from ropespec.proofs.kernels.instance import INDICES, Instance, Operand, Subject, operands
from ropespec.proofs.kernels.polynomial import Poly, element, evaluate, poly, unknown, wave
from ropespec.proofs.kernels.queries import identity
from ropespec.proofs.kernels.watching import LaunchesTriton, Raised, Watch, misfit
from ropespec.proofs.terms import substitute
from ropespec.spec.channels import column
from ropespec.spec.rotation import u, v

OBLIGATIONS: tuple[str, ...] = ("result", "inputs", "values", "gradient")


class _Reader:
    def integer(self, term: Expr, at: Mapping[Symbol, Poly]) -> Poly:
        if all(value.constant is not None for value in at.values()):
            return poly(_whole(term, *((symbol, value.constant) for symbol, value in at.items())))
        return poly(evaluate(term, at.__getitem__))

    def loaded(self, tensor: str, index: Index) -> Poly:
        return unknown(element(tensor, index))

    def sequence_of(self, token: Poly) -> Poly:
        raise NotUnderstood("in eager code, positions that come from cu_seqlens")


@cache
def _whole(term: Expr, *at: tuple[Symbol, Any]) -> int:
    return int(substitute(term, dict(at)))


def prove_eager(subject: Subject, instance: Instance, evidence: Evidence) -> None:
    """Raises `NotUnderstood`, `Declined` or `LaunchesTriton`."""
    sizes = dict(instance.sizes)

    def suspect(obligation: str, what: str, line: str = "") -> None:
        evidence.suspects.append(Suspect(obligation, instance, sizes, what, line))

    watch = Watch(evidence, Symbolic)
    tracer = Tracer(watch, sizes.get("P", 0))
    laid_out = operands(instance, {name: poly(size) for name, size in sizes.items()})
    originals = {name: _unknowns(instance, name, each) for name, each in laid_out.items()}
    tensors = {
        name: tracer.fresh(operand.carve(lambda size: size.constant).zero_(), originals[name])
        for name, operand in laid_out.items()
    }
    before = {name: np.array(tensor.memory.cells) for name, tensor in tensors.items()}
    bound = subject.bind(instance)
    try:
        with tracer:
            call = watch.call(bound, instance, tensors, subject.declines)
    except Raised as error:
        evidence.doubt(str(error), "inputs", "values", "gradient")
        return suspect("result", str(error))
    finally:
        if watch.state.reaches_triton():
            raise LaunchesTriton
    if place := watch.asks_for_device:
        raise NotUnderstood(f"{place} asks which device it is on, and only a CPU's path is traced")
    if wrong := misfit(instance, tensors, call.results):
        evidence.doubt(wrong, "inputs", "values", "gradient")
        return suspect("result", wrong)

    for name in (*instance.data, *instance.others):
        memory, own = tensors[name].memory, places(tensors[name])
        changed = np.asarray(memory.cells != before[name])
        if name in instance.data:  # a view's gaps are undefined, whatever is written there
            written = np.asarray(memory.lines != None)  # noqa: E711
            written[own] = False
            changed |= written
            changed[own] &= not instance.inplace
        if changed.any():
            suspect("inputs", f"the kernel changes {name}", _line(tensors[name], changed.argmax()))
    rows: set[Poly] = set()
    for obligation, results in (("values", call.results), ("gradient", call.gradients)):
        for name, result in zip(instance.data, results, strict=False):
            if result is None:
                suspect(obligation, f"no gradient reaches {name}")
                continue
            if isinstance(result, Symbolic) and result.memory.owner is not watch:
                raise NotUnderstood("the kernel returns a tensor from an earlier call")
            gradient = obligation == "gradient"
            source = originals[f"grad_{name}" if gradient else name]
            wanted, got = _expected(instance, name, gradient, source, rows), read(result)
            if len(differing := np.argwhere(got != wanted)):
                at = tuple(map(int, differing[0]))
                place = element(f"{name}.grad" if gradient else f"the result {name}", at)
                line = _line(result, places(result)[at]) if isinstance(result, Symbolic) else ""
                formula = got[at].abridged
                suspect(obligation, f"{place} is {formula}, and should be {wanted[at]}", line)
            else:
                first = (0,) * (got.ndim - 1)
                for one, other in zip(got[first], wanted[first], strict=True):
                    evidence.queries.setdefault(identity(one, other), obligation)
    rows.update(np.ravel(originals.get("positions", [])))
    for row, line in tracer.cache.looked_up.items():
        if row not in rows:
            evidence.doubt(f"row {row} may be outside the cache ({line})", "values")
    return None


def _line(tensor: Symbolic, cell: Any) -> str:
    return "" if tensor.memory.lines is None else str(tensor.memory.lines[cell] or "")


def _unknowns(instance: Instance, name: str, operand: Operand) -> Values:
    values = np.empty([int(size.constant or 0) for size in operand.shape], dtype=object)
    served = served_pair(instance, name)
    for *row, last in np.ndindex(values.shape):
        index = (*row, last if name in INDICES else _whole(served, (column, last)))
        if operand.dtype.is_complex:
            parts = (unknown(element(f"{name}.{part}", index)) for part in ("real", "imag"))
            values[*row, last] = Complex(*parts)
        else:
            values[*row, last] = unknown(element(name, index))
    return values


def _expected(
    instance: Instance, name: str, gradient: bool, source: Values, rows: set[Poly]
) -> Values:
    """Adds to `rows` those that the specification reads."""
    spec, result = expected(instance, name, gradient), source.copy()
    layout = instance.layout.replace("t", "s")
    padded = layout if "b" in layout else f"b{layout}"
    before, after = (
        (array if "b" in layout else array[None]).transpose([padded.index(a) for a in "bshd"])
        for array in (source, result)
    )
    for pair in range(len(spec.window) // 2):
        first, second = (at_pair(channel, pair) for channel in spec.sources)
        columns = {symbol: at_pair(at, pair) for symbol, (_, at) in spec.entries.items()}
        known: dict[Expr, Any] = {u: before[..., first], v: before[..., second]}
        known |= {symbol: np.empty((*before.shape[:2], 1), dtype=object) for symbol in columns}
        for row, token in product(*map(range, before.shape[:2])):
            index = table_row(instance, _Reader(), poly(row), poly(token), poly(pair))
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
