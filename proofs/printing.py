"""Formulas as text, in RoFormer's notation where it has one."""

from collections import defaultdict
from collections.abc import Mapping

import sympy
from sympy import Expr, Symbol
from sympy.printing.str import StrPrinter

from ropespec.proofs.folded import Folded
from ropespec.spec.rotation import A, p, u, u_out, v, v_out

_CHANNELS = (u_out.name, v_out.name)


def written(term: Expr, names: Mapping[Symbol, str] | None = None) -> str:
    """`names` gives some symbols another name."""
    return str(_Printer(names or {}).doprint(term)).replace("**", "^")


class _Printer(StrPrinter):  # type: ignore[misc]
    def __init__(self, names: Mapping[Symbol, str]) -> None:
        super().__init__()
        self._names = names

    def _print_Symbol(self, symbol: Symbol) -> str:
        return self._names.get(symbol, str(symbol.name))

    def _print_Relational(self, term: Expr) -> str:
        sign = "=" if term.rel_op == "==" else term.rel_op
        return f"{self._print(term.lhs)} {sign} {self._print(term.rhs)}"

    def _print_Add(self, term: Expr, order: str | None = None) -> str:
        """Starts with a positive term, if there is one: n - m, and not -m + n."""
        parts = sorted(term.as_ordered_terms(), key=lambda part: part.could_extract_minus_sign())
        return str(super()._print_Add(sympy.Add(*parts, evaluate=False), order="none"))

    def _print_Abs(self, term: Expr) -> str:
        return f"|{self._print(term.args[0])}|"

    def _print_Derivative(self, term: Expr) -> str:
        return f"d({self._print(term.expr)})/d{'d'.join(map(self._print, term.variables))}"

    def _print_Piecewise(self, term: Expr) -> str:
        cases = (
            self._print(value) + ("" if test == sympy.true else f" if {self._print(test)}")
            for value, test in term.args
        )
        return f"({' else '.join(cases)})"

    def _nested(self, part: Expr) -> str:
        compound = isinstance(part, sympy.And | sympy.Or | sympy.Implies | sympy.Equivalent)
        return f"({self._print(part)})" if compound else str(self._print(part))

    def _print_And(self, term: Expr) -> str:
        """Two equations for the channels of one rotated pair are printed as one."""
        groups: dict[object, list[Expr]] = defaultdict(list)
        for part in term.args:
            sides = part.args if isinstance(part, sympy.Eq) else ()
            groups[tuple(filter(None, map(self._rotation, sides))) or part].append(part)
        return " and ".join(text for parts in groups.values() for text in self._equations(parts))

    def _equations(self, parts: list[Expr]) -> list[str]:
        if len(parts) == 2:
            for ordered in (parts, parts[::-1]):
                left, right = zip(*(part.args for part in ordered), strict=True)
                if self._rotated(left) or self._rotated(right):
                    return [f"{self._print_Tuple(left)} = {self._print_Tuple(right)}"]
        return list(map(self._nested, parts))

    def _print_Or(self, term: Expr) -> str:
        return " or ".join(map(self._nested, term.args))

    def _print_Implies(self, term: Expr) -> str:
        return " implies ".join(map(self._nested, term.args))

    def _print_Equivalent(self, term: Expr) -> str:
        return " iff ".join(map(self._nested, term.args))

    def _print_Not(self, term: Expr) -> str:
        return f"not ({self._print(term.args[0])})"

    def _print_Tuple(self, parts: tuple[Expr, ...]) -> str:
        texts = [self._print(part) for part in parts]
        if tuple(parts) == (u, v):
            return "x"
        if texts and texts == [f"{texts[0][:-2]}_{k}" for k in range(2)] and parts[0].is_Symbol:
            return str(texts[0][:-2])
        return self._rotated(parts) or f"({', '.join(texts)})"

    def _print_Folded(self, term: Folded) -> str:
        if term.name.inputs is None:
            operands = [self._operand(operand, term.name.text) for operand in term.operands]
            return str(term.name.text.format(*operands))
        if rotation := self._rotation(term):
            return f"({rotation})_{_CHANNELS.index(term.name.text)}"
        return f"{term.name.text}{self._brackets(term, {})}"

    def _operand(self, operand: Expr, template: str) -> str:
        bare = template.endswith("}") and isinstance(operand, sympy.Add)
        return f"({self._print(operand)})" if bare else str(self._print(operand))

    def _brackets(self, term: Folded, unsaid: Mapping[Symbol, Expr]) -> str:
        """The variant, and each input that has another value than is taken for granted."""
        changed = [
            self._print(name) + ("" if value == name else f" := {self._print(value)}")
            for name, value in zip(term.name.inputs, term.operands, strict=True)
            if value != unsaid.get(name, name)
        ]
        notes = [*term.name.variant, *changed]
        return f"[{', '.join(notes)}]" if notes else ""

    def _rotation(self, term: Expr) -> str:
        """`R_p x`, if the term is one channel of that. Its amplitude is 1 unless it is shown."""
        if not isinstance(term, Folded) or term.name.text not in _CHANNELS:
            return ""
        values = dict(zip(term.name.inputs, term.operands, strict=True))
        if not values.keys() >= {A, p, u, v}:
            return ""
        notes = self._brackets(term, {A: 1, **{name: values[name] for name in (p, u, v)}})
        position = self._print(values[p])
        index = position if position.isalnum() else f"({position})"
        return f"R_{index}{notes} {self._print_Tuple((values[u], values[v]))}"

    def _rotated(self, parts: tuple[Expr, ...]) -> str:
        """`R_p x`, if the parts are its two channels."""
        texts = set(map(self._rotation, parts))
        whole = len(texts) == 1 and all(texts)
        return texts.pop() if whole and tuple(c.name.text for c in parts) == _CHANNELS else ""
