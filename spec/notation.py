"""Symbols with their meanings, and the few operations that sympy lacks."""

import sympy
from sympy import Expr, Symbol

GLOSSARY: dict[Symbol, str] = {}


def real(name: str, meaning: str) -> Symbol:
    return _declare(Symbol(name, real=True), meaning)


def integer(name: str, meaning: str) -> Symbol:
    return _declare(Symbol(name, integer=True), meaning)


def _declare(symbol: Symbol, meaning: str) -> Symbol:
    # sympy takes equal names for one symbol, which would silently join two clauses.
    if any(symbol.name == other.name for other in GLOSSARY):
        raise ValueError(f"the symbol {symbol.name} is declared twice")
    GLOSSARY[symbol] = meaning
    return symbol


def least(*terms: Expr) -> Expr:
    """Min, without sympy's slow attempt to order the terms."""
    return sympy.Min(*terms, evaluate=False)


def greatest(*terms: Expr) -> Expr:
    """Max, without sympy's slow attempt to order the terms."""
    return sympy.Max(*terms, evaluate=False)


def size(term: Expr) -> Expr:
    """Abs, without sympy's slow attempt to find the sign."""
    return sympy.Abs(term, evaluate=False)


def clamp(term: Expr) -> Expr:
    """The nearest value in [0, 1]."""
    return least(1, greatest(0, term))


def either(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return sympy.Piecewise((then, condition), (otherwise, True))


# The largest power of two that does not exceed its argument, and 0 at 0.
binade = sympy.Function("binade", real=True)

# Reductions over the channels of one head, and over the keys that one query is scored against.
sum_channels = sympy.Function("sum_channels", real=True)
sum_keys = sympy.Function("sum_keys", real=True)
max_keys = sympy.Function("max_keys", real=True)
# Over the queries that one key is scored against, in every head that its key head serves.
sum_queries = sympy.Function("sum_queries", real=True)
# Over the channels that share a computed scale, and over the tokens and heads that share a weight.
max_channels = sympy.Function("max_channels", real=True)
sum_rows = sympy.Function("sum_rows", real=True)
