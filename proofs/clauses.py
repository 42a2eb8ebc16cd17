"""A theorem's only way to the formulas of the specification."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sympy import Expr, Symbol

from ropespec.proofs.terms import Point, substitute
from ropespec.spec.clause import Clause


@dataclass(frozen=True)
class Spec:
    """Reads clauses as they are now, a later one overriding an earlier one.

    It notes which clauses it has read, so a theorem's list of them can be held to the truth.
    """

    clauses: tuple[Clause, ...]
    read: set[str] = field(default_factory=set)

    def under(self, *clauses: Clause) -> "Spec":
        """One variant, for a theorem that is about several."""
        return Spec(clauses, self.read)

    def definition(self, symbol: Symbol) -> Expr:
        for clause in reversed(self.clauses):
            if symbol in clause.defines:
                self.read.add(clause.id)
                return clause.defines[symbol]
        raise LookupError(f"no clause of this theorem defines {symbol}")

    def definitions(self, *symbols: Symbol) -> dict[Symbol, Expr]:
        return {symbol: self.definition(symbol) for symbol in symbols}

    def __call__(self, term: Expr, at: Point | None = None, keep: Collection[Symbol] = ()) -> Expr:
        """Unfold `term` down to the inputs, to the symbols in `keep`, and to the values in `at`."""
        values = dict(at or {})
        for symbol in term.free_symbols - values.keys() - set(keep):
            if any(symbol in clause.defines for clause in self.clauses):
                values[symbol] = self(self.definition(symbol), at, keep)
        return substitute(term, values)
