"""Every small change to a formula of the specification."""

import sympy

from ropespec.spec.notation import (
    max_channels,
    max_keys,
    sum_channels,
    sum_keys,
    sum_queries,
    sum_rows,
)

MISTAKEN_FOR = {
    sympy.Lt: (sympy.Le, sympy.Ge),
    sympy.Le: (sympy.Lt, sympy.Gt),
    sympy.Gt: (sympy.Ge, sympy.Le),
    sympy.Ge: (sympy.Gt, sympy.Lt),
    sympy.Eq: (sympy.Ne,),
    sympy.Ne: (sympy.Eq,),
    sympy.And: (sympy.Or,),
    sympy.Min: (sympy.Max,),
    sympy.Max: (sympy.Min,),
    sympy.floor: (sympy.ceiling,),
    sympy.ceiling: (sympy.floor,),
    sympy.cos: (sympy.sin,),
    sympy.sin: (sympy.cos,),
    sum_channels: (sum_keys,),
    sum_keys: (sum_queries,),
    sum_queries: (sum_keys,),
    max_keys: (sum_keys,),
    max_channels: (sum_channels,),
    sum_rows: (sum_channels,),
}
_UNEVALUATED = (sympy.Min, sympy.Max, sympy.Abs, sympy.Mod)
_PARTS_CAN_GO = (sympy.Add, sympy.Mul, sympy.And, sympy.Min, sympy.Max)


def mutants(formula, symbols):
    """Doubled, negated, one more; and with one part changed or left out.

    A symbol is changed to the next of `symbols`, which are those that its clause reads.
    """
    ordered = sorted(symbols, key=str)
    following = dict(zip(ordered, ordered[1:] + ordered[:1], strict=True))
    changed = dict.fromkeys([2 * formula, -formula, formula + 1, *_changes(formula, following)])
    return [each for each in changed if each != formula and not each.has(sympy.zoo, sympy.nan)]


def _built(kind, parts):
    return kind(*parts, evaluate=False) if kind in _UNEVALUATED and parts[1:] else kind(*parts)


def _changes(term, following):
    parts = term.args
    if term in following:
        yield following[term]
    if term.is_number and not parts:
        yield -term if term.is_infinite else term + 1
    for kind in MISTAKEN_FOR.get(term.func, ()):
        yield _built(kind, parts)
    if len(parts) == 1:
        yield parts[0]
    for k, part in enumerate(parts):
        others = list(_changes(part, following))
        if isinstance(term, sympy.Add):
            others.append(-part)
        if isinstance(term, _PARTS_CAN_GO):
            yield _built(term.func, parts[:k] + parts[k + 1 :])
        for other in others:
            yield _built(term.func, (*parts[:k], other, *parts[k + 1 :]))
