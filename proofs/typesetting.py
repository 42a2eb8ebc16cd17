"""A clause's formulas as LaTeX, in the subset that GitHub renders."""

from collections.abc import Mapping

import sympy
from sympy import Expr, Symbol
from sympy.printing.latex import LatexPrinter

from ropespec.proofs.printing import whole

_GREEK = {"eps": r"\varepsilon"} | {
    name: "\\" + name
    for name in ("alpha", "eta", "kappa", "omega", "rho", "sigma", "tau", "theta", "zeta")
}
# GitHub reads < and > as HTML, even in a formula.
_SIGNS = {"==": "=", "!=": r"\ne", "<": r"\lt", "<=": r"\le", ">": r"\gt", ">=": r"\ge"}


def typeset(definitions: Mapping[Symbol, Expr]) -> str:
    """One line for each definition, aligned at the equals signs."""
    show = _LatexPrinter({"mul_symbol": r"\,", "order": "none"}).doprint
    rows = (f"{show(symbol)} &= {show(value)}" for symbol, value in definitions.items())
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _upright(name: str) -> str:
    return name if len(name) == 1 else r"\mathrm{" + name.replace("_", r"\_") + "}"


class _LatexPrinter(LatexPrinter):  # type: ignore[misc]
    def _print_Symbol(self, symbol: Symbol) -> str:
        """A letter takes the rest of its name as a subscript. A word is set whole."""
        stem, _, rest = str(symbol.name).partition("_")
        if len(stem) > 1 and stem not in _GREEK:
            return _upright(symbol.name)
        return _GREEK.get(stem, stem) + (f"_{_upright(rest)}" if rest else "")

    def _print_Rational(self, number: Expr) -> str:
        if number.p == 1 and "^" in whole(number.q):
            return f"2^{{-{number.q.bit_length() - 1}}}"
        if number.q == 1 and number.p > 0 and "^" in whole(number.p):
            return f"2^{{{number.p.bit_length() - 1}}}"
        return str(super()._print_Rational(number))

    def _print_Add(self, term: Expr, order: str | None = None) -> str:
        """Starts with a positive term, if there is one: n - m, and not -m + n."""
        parts = sorted(term.as_ordered_terms(), key=lambda part: part.could_extract_minus_sign())
        return str(super()._print_Add(sympy.Add(*parts, evaluate=False), order="none"))

    def _print_Relational(self, term: Expr) -> str:
        return f"{self._print(term.lhs)} {_SIGNS[term.rel_op]} {self._print(term.rhs)}"

    def _print_Function(self, term: Expr, exp: str | None = None) -> str:
        """GitHub refuses \\operatorname. exp stays a word, since e is a symbol of ours."""
        name = type(term).__name__.lower()
        known = name in ("cos", "sin", "exp", "min", "max")
        head = r"\ln" if name == "log" else "\\" + name if known else _upright(name)
        call = rf"{head}\left({', '.join(map(self._print, term.args))}\right)"
        return call if exp is None else f"{call}^{{{exp}}}"

    _print_exp = _print_log = _print_Min = _print_Max = _print_Mod = _print_Function

    def _print_Abs(self, term: Expr, exp: str | None = None) -> str:
        bars = rf"\left|{self._print(term.args[0])}\right|"
        return bars if exp is None else f"{bars}^{{{exp}}}"
