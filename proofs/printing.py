"""Formulas as text, in RoFormer's notation where it has one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations

import sympy
from sympy import Expr, Symbol
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from ropespec.proofs.folded import Folded, FoldedName
from ropespec.spec.rotation import A, p, u, u_out, v, v_out

_CHANNELS = (u_out.name, v_out.name)
# The inputs that `R_p x` shows in its own way.
ROTATION_INPUTS = (A, p, u, v)
_LEAST_PRINTED_AS_POWER = 2**16


@dataclass(frozen=True)
class Style:
    """What a formula's surroundings let it leave out, or make it add."""

    renamed: Mapping[Symbol, str] = field(default_factory=dict)
    # The clauses that tell a folded symbol from its namesakes.
    variants: Mapping[FoldedName, Sequence[str]] = field(default_factory=dict)
    # Inputs whose value is stated beside the formula.
    stated: Mapping[Symbol, Expr] = field(default_factory=dict)


def written(term: Expr, style: Style | None = None) -> str:
    return str(_Printer(style or Style()).doprint(term)).replace("**", "^")


def is_rotation(term: Expr) -> bool:
    """Whether the term is one channel of `R_p x`."""
    return (
        isinstance(term, Folded)
        and term.name.text in _CHANNELS
        and term.values.keys() >= set(ROTATION_INPUTS)
    )


class _Printer(StrPrinter):  # type: ignore[misc]
    def __init__(self, style: Style) -> None:
        super().__init__()
        self._style = style

    # Arithmetic

    def _print_Symbol(self, symbol: Symbol) -> str:
        return self._style.renamed.get(symbol, str(symbol.name))

    def _print_Integer(self, number: Expr) -> str:
        return whole(number.p)

    def _print_Rational(self, number: Expr) -> str:
        return whole(number.p) + ("" if number.q == 1 else f"/{whole(number.q)}")

    def _print_Exp1(self, number: Expr) -> str:
        return "exp(1)"  # E and e are symbols of the specification

    def parenthesize(self, item: Expr, level: int, strict: bool = False) -> str:
        if item.is_Integer and level >= PRECEDENCE["Pow"] and "^" in whole(item.p):
            return f"({whole(item.p)})"
        return str(super().parenthesize(item, level, strict))

    def _print_Add(self, term: Expr, order: str | None = None) -> str:
        """Starts with a positive term, if there is one: n - m, and not -m + n."""
        parts = sorted(term.as_ordered_terms(), key=lambda part: part.could_extract_minus_sign())
        return str(super()._print_Add(sympy.Add(*parts, evaluate=False), order="none"))

    def _print_Abs(self, term: Expr) -> str:
        inside = self._print(term.args[0])
        return f"abs({inside})" if "|" in inside else f"|{inside}|"

    def _print_Derivative(self, term: Expr) -> str:
        return f"diff({self._print(term.expr)}, {', '.join(map(self._print, term.variables))})"

    def _print_Piecewise(self, term: Expr) -> str:
        cases = (
            self._print(value) + ("" if test == sympy.true else f" if {self._print(test)}")
            for value, test in term.args
        )
        return f"({' else '.join(cases)})"

    # Logic

    def _print_Relational(self, term: Expr) -> str:
        sign = "=" if term.rel_op == "==" else term.rel_op
        return f"{self._print(term.lhs)} {sign} {self._print(term.rhs)}"

    def _print_And(self, term: Expr) -> str:
        """Two bounds on one term are printed as one part, and so are a pair's two equations."""
        groups: dict[object, list[Expr]] = defaultdict(list)
        for part in term.args:
            groups[self._subject(part)].append(part)
        return " and ".join(map(self._joined, groups.values()))

    def _subject(self, part: Expr) -> object:
        if isinstance(part, sympy.Eq):
            return tuple(map(self._rotation, filter(is_rotation, part.args))) or part
        return part.lhs if isinstance(part, sympy.Ge | sympy.Gt | sympy.Le | sympy.Lt) else part

    def _joined(self, parts: list[Expr]) -> str:
        for one, other in permutations(parts) if len(parts) == 2 else ():
            if isinstance(one, sympy.Ge | sympy.Gt) and isinstance(other, sympy.Le | sympy.Lt):
                return f"{self._print(one.rhs)} {one.reversed.rel_op} {self._print(other)}"
            left, right = zip(one.args, other.args, strict=True)
            if isinstance(one, sympy.Eq) and (self._rotated(left) or self._rotated(right)):
                return f"{self._print_Tuple(left)} = {self._print_Tuple(right)}"
        return " and ".join(map(self._nested, parts))

    def _print_Or(self, term: Expr) -> str:
        return " or ".join(map(self._nested, term.args))

    def _print_Implies(self, term: Expr) -> str:
        return " implies ".join(map(self._nested, term.args))

    def _print_Equivalent(self, term: Expr) -> str:
        return " iff ".join(map(self._nested, term.args))

    def _print_Not(self, term: Expr) -> str:
        return f"not ({self._print(term.args[0])})"

    def _nested(self, part: Expr) -> str:
        compound = isinstance(part, sympy.And | sympy.Or | sympy.Implies | sympy.Equivalent)
        return f"({self._print(part)})" if compound else str(self._print(part))

    # Folded terms

    def _print_Folded(self, term: Folded) -> str:
        if is_rotation(term):
            return f"({self._rotation(term)})_{_CHANNELS.index(term.name.text)}"
        if term.name.lookup:
            return term.name.text + self._brackets(term, {})
        # A template that ends in a field, as a sum does, has no bracket of its own to close it.
        level = PRECEDENCE["Add"] if term.name.text.endswith("}") else 0
        return term.name.text.format(*(self.parenthesize(each, level) for each in term.operands))

    def _brackets(self, term: Folded, shown: Mapping[Symbol, Expr]) -> str:
        """The variant, and each input whose value the reader would not take for granted."""
        notes, granted = (
            list(self._style.variants.get(term.name, ())),
            {**self._style.stated, **shown},
        )
        for symbol, value in term.values.items():
            name, text = self._print(symbol), self._print(value)
            if text != self._print(granted.get(symbol, symbol)):
                notes.append(name if text == name else f"{name} := {text}")
        return f"[{', '.join(notes)}]" if notes else ""

    def _rotation(self, channel: Folded) -> str:
        """`R_p x`. Its amplitude is 1 unless it is shown."""
        values = channel.values
        notes = self._brackets(channel, {A: 1, **{name: values[name] for name in (p, u, v)}})
        position = self._print(values[p])
        index = position if position.isalnum() else f"({position})"
        return f"R_{index}{notes} {self._print_Tuple((values[u], values[v]))}"

    def _rotated(self, parts: Sequence[Expr]) -> str:
        """`R_p x`, if the parts are its two channels."""
        if not all(map(is_rotation, parts)) or tuple(c.name.text for c in parts) != _CHANNELS:
            return ""
        first, second = map(self._rotation, parts)
        return first if first == second else ""

    def _print_Tuple(self, parts: Sequence[Expr]) -> str:
        if tuple(parts) == (u, v):
            return "x"
        texts = [self._print(part) for part in parts]
        if len(parts) == 2 and parts[0].is_Symbol:
            stem = texts[0].removesuffix("_0")
            if texts == [f"{stem}_0", f"{stem}_1"]:
                return str(stem)
        return self._rotated(parts) or f"({', '.join(texts)})"


def whole(number: int) -> str:
    """In digits, or as 2^k if it is a large power of two."""
    if abs(number) < _LEAST_PRINTED_AS_POWER or number.bit_count() != 1:
        return str(number)
    return f"{'-' if number < 0 else ''}2^{number.bit_length() - 1}"
