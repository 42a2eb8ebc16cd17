"""The specification's side of every obligation, read from the clauses' own expressions."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

from sympy import Expr, Piecewise, Symbol

from ropespec.proofs.clauses import Spec
from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.polynomial import ZERO, Poly
from ropespec.proofs.terms import substitute
from ropespec.spec import channels, rotation
from ropespec.spec.axes import axis
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.clause import Clause
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import N, i, omega, p, t_cos, t_sin, u, v
from ropespec.spec.storage import layout

Index = tuple[Poly, ...]


class Reader(Protocol):
    """How a method speaks of integers."""

    def integer(self, term: Expr, at: Mapping[Symbol, Poly]) -> Poly: ...

    def loaded(self, tensor: str, index: Index) -> Poly: ...

    def sequence_of(self, token: Poly) -> Poly:
        """The packed sequence that holds a token."""


@dataclass(frozen=True)
class Expected:
    """For pair i: u and v are read at `sources`, and each of `values` belongs at its target."""

    sources: tuple[Expr, Expr]
    targets: tuple[Expr, Expr]
    values: tuple[Expr, ...]  # in u, v and the table's entries, or else p, omega and N
    window: range  # other channels pass through
    # Where t_cos and t_sin, or the angle p, are found: a tensor, and the column of pair i.
    # A kernel that computes its table has none: see `position` and `frequencies.constants`.
    entries: Mapping[Symbol, tuple[str, Expr]]


def clauses_of(invocation: Invocation[Any]) -> tuple[Clause, ...]:
    extras = [channels.TABLE_FORMS[invocation.signature.table]]
    extras += [rotation.ANGLE_GIVEN] * (invocation.signature.takes("angles"))
    extras += [layout.CONSECUTIVE] * (invocation.signature.takes("offsets"))
    return (*invocation.rope.clauses(), *extras)


def _widths(rope: Rope) -> dict[Symbol, Any]:
    values = rope.axes.values(rope.rotary_dim) if rope.axes else {}
    counts = {name: _by_pair(v) if isinstance(v, tuple) else v for name, v in values.items()}
    return {rotation.d: rope.head_dim, rotation.r: rope.rotary_dim, **counts}


def _by_pair(values: tuple[float, ...]) -> Expr:
    """A value for each pair, as a term in i."""
    steps = [(a, i < at) for at, (a, b) in enumerate(pairwise(values), 1) if a != b]
    return Piecewise(*steps, (values[-1], True))


def expected(invocation: Invocation[Any], name: str, gradient: bool) -> Expected:
    rope, spec = invocation.signature.rope_of(name, invocation.rope), Spec(clauses_of(invocation))
    widths, entries = _widths(rope), _entries(invocation)
    read = (spec(channels.first, widths), spec(channels.second, widths))
    written = (spec(channels.first_out, widths), spec(channels.second_out, widths))
    kept = entries or (p, omega, N)
    u_out, v_out = (spec(out, keep=kept) for out in (rotation.u_out, rotation.v_out))
    values = (u_out, v_out)
    if gradient:  # the transpose, with u and v now the result's gradient
        values = tuple(u_out.diff(by) * u + v_out.diff(by) * v for by in (u, v))
        read, written = written, read
    start = int(spec(channels.start, widths))
    window = range(start, start + rope.rotary_dim)
    filled = [at_pair(target, pair) for target in written for pair in range(len(window) // 2)]
    if sorted(filled) != list(window):
        raise NotUnderstood("the specification's pairs do not fill its window")
    return Expected(read, written, values, window, entries)


def at_pair(term: Expr, pair: int) -> int:
    return int(substitute(term, {i: pair}))


def _entries(invocation: Invocation[Any]) -> dict[Symbol, tuple[str, Expr]]:
    if invocation.signature.scope.computes_table:
        return {}
    if invocation.signature.takes("angles"):
        return {p: ("angles", i)}
    if invocation.signature.takes("cos_sin"):
        return {t_cos: ("cos_sin", i), t_sin: ("cos_sin", i + invocation.rope.rotary_dim // 2)}
    if invocation.signature.takes("freqs_cis"):
        return {t_cos: ("freqs_cis.real", i), t_sin: ("freqs_cis.imag", i)}
    return {t_cos: ("cos", i), t_sin: ("sin", i)}


def served_pair(invocation: Invocation[Any], tensor: str) -> Expr:
    """A table's entries are named by the pair that they serve, as a term in `column`.

    Two columns for one pair so hold the same unknown, which is what the table's form says.
    """
    if tensor not in ("cos", "sin", "freqs_cis", "angles"):
        return channels.column
    return Spec((channels.TABLE_FORMS[invocation.signature.table],))(
        channels.served, _widths(invocation.rope)
    )


def position(
    invocation: Invocation[Any], reader: Reader, row: Poly, token: Poly, pair: Poly
) -> Poly:
    """That by which one pair of one token turns, where the kernel computes its table."""
    if invocation.signature.from_zero:
        return token - reader.loaded("cu_seqlens", (reader.sequence_of(token),))
    (found,) = table_row(invocation, reader, row, token, pair)
    return found


def table_row(
    invocation: Invocation[Any], reader: Reader, row: Poly, token: Poly, pair: Poly
) -> Index:
    """The index, but for its column, of the entry that turns one pair of one token."""
    row = ZERO if invocation.signature.shared_table else row
    place: Index = (token,) if invocation.signature.packed else (row, token)
    if invocation.signature.takes("positions"):
        if axes := invocation.rope.axes:
            which = Spec(axes.clauses)(axis, _widths(invocation.rope))
            place = (reader.integer(which, {i: pair}), *place)
        return (reader.loaded("positions", place),)
    if not invocation.signature.takes("offsets"):
        return place
    sequence = reader.sequence_of(token) if invocation.signature.packed else row
    at = {
        layout.offset: reader.loaded("offsets", (sequence,)),
        layout.token: token,
        layout.boundary: reader.loaded("cu_seqlens", (sequence,))
        if invocation.signature.packed
        else ZERO,
    }
    return (reader.integer(layout.CONSECUTIVE.defines[p], at),)
