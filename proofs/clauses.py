"""A theorem's only way to the formulas of the specification."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from sympy import Expr, Symbol, sympify

from ropespec.proofs.folded import Folded, FoldedInteger, Name, fold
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
        return replace(self, clauses=clauses)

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

    def named(self, text: str, term: Expr) -> Expr:
        """The term. A printed goal shows `text` for it, so the statement must say what that is."""
        return term


@dataclass(frozen=True)
class FoldingSpec(Spec):
    """Leaves each defined symbol folded, so that the claims built from it can be printed."""

    # All the clauses of the theorem, of which `clauses` may be one variant.
    among: tuple[Clause, ...] = ()
    folds_definitions: bool = True

    def definition(self, symbol: Symbol) -> Expr:
        value = super().definition(symbol)
        return self._fold(symbol, {}, value.free_symbols) if self.folds_definitions else value

    def __call__(self, term: Expr, at: Point | None = None, keep: Collection[Symbol] = ()) -> Expr:
        values = dict(at or {})
        for symbol in sorted(term.free_symbols - values.keys() - set(keep), key=str):
            if any(symbol in clause.defines for clause in self.clauses):
                values[symbol] = self._fold(symbol, at or {}, keep)
        return substitute(term, values)

    def named(self, text: str, term: Expr) -> Expr:
        return fold(text.replace("{", "{{").replace("}", "}}"), lambda value: value, term)

    def _fold(self, symbol: Symbol, at: Point, keep: Collection[Symbol]) -> Expr:
        sources = _sources(symbol, self.clauses, {*at, *keep})
        mentioned = {
            s for name, clause in sources.items() for s in clause.defines[name].free_symbols
        }
        inputs = tuple(sorted({*at, *(mentioned - sources.keys())}, key=str))

        def meaning(*values: Expr) -> Expr:
            return Spec(self.clauses)(symbol, dict(zip(inputs, values, strict=True)))

        name = Name(symbol.name, meaning, inputs, self._variant(symbol, sources, {*at, *keep}))
        kind = FoldedInteger if symbol.is_integer else Folded
        return kind(name, *(sympify(at.get(s, s), strict=True) for s in inputs))

    def _variant(
        self, symbol: Symbol, sources: dict[Symbol, Clause], stop: set[Symbol]
    ) -> tuple[str, ...]:
        """The clauses that set this reading of the symbol apart from the theorem's other ones."""
        if self.clauses == self.among:
            return ()
        rivalled = [c for s, c in sources.items() if sum(s in o.defines for o in self.among) > 1]
        if not rivalled and sources != _sources(symbol, self.among, stop):
            rivalled = list(sources.values())
        return tuple(clause.id for clause in self.clauses if clause in rivalled)


def _sources(
    symbol: Symbol, clauses: tuple[Clause, ...], stop: set[Symbol]
) -> dict[Symbol, Clause]:
    """The clause that defines each symbol on the way from this one down to those in `stop`."""
    defining = {name: clause for clause in clauses for name in clause.defines}
    found, waiting = {}, [symbol]
    while waiting:
        if (name := waiting.pop()) in defining and name not in found:
            found[name] = defining[name]
            waiting += found[name].defines[name].free_symbols - stop
    return found
