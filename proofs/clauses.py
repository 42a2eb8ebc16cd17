"""A theorem's only way to the formulas of the specification."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from sympy import Expr, Symbol, sympify

from ropespec.proofs.folded import Folded, FoldedInteger, FoldedName, Lookup, fold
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

    # A theorem that takes a definition apart needs it as it is written.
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
        defining = {name: clause for clause in self.clauses for name in clause.defines}
        sources, inputs, waiting = {}, set(at), [symbol]
        while waiting:
            name = waiting.pop()
            if name != symbol and (name in at or name in keep or name not in defining):
                inputs.add(name)
            elif name not in sources:
                sources[name] = defining[name]
                waiting += defining[name].defines[name].free_symbols
        lookup = Lookup(
            tuple(sorted(inputs, key=str)),
            self.clauses,
            tuple(clause for clause in self.clauses if clause in sources.values()),
        )

        def meaning(*values: Expr) -> Expr:
            return Spec(self.clauses)(symbol, dict(zip(lookup.inputs, values, strict=True)))

        kind = FoldedInteger if symbol.is_integer else Folded
        values = (sympify(at.get(name, name), strict=True) for name in lookup.inputs)
        return kind(FoldedName(symbol.name, meaning, lookup), *values)
