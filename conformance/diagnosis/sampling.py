"""Chooses the few cases that are run again."""

from collections.abc import Callable, Iterable, Sequence

from ropespec.oracle.cases.case import Case
from ropespec.oracle.references.attention_sample import is_sampled


def size(case: Case) -> int:
    probe = case.probe
    elements = probe.batch * (probe.tokens + probe.cached) * probe.heads * case.rope.head_dim
    return elements + sum(map(size, case.before))


def simplest_first(case: Case) -> tuple[bool, int]:
    """A named probe varies one thing only, so it is the easier one to debug."""
    return case.probe.mixed, size(case)


def can_be_simulated(case: Case) -> bool:
    """A simulation cannot hold the scores of a large call of attention."""
    probe = case.probe
    rows, tokens = probe.batch, probe.tokens
    if case.signature.packed:  # at most
        rows, tokens = 1, rows * tokens
    shape = rows, probe.heads, tokens, case.rope.head_dim
    return not (case.signature.scope.mixes_tokens and is_sampled(shape, tokens + probe.cached))


def facets(case: Case) -> tuple[tuple[str, ...], ...]:
    """Its parameters, its probe and its dtype: what a fault can depend on."""
    scaling = case.rope.scaling.rope_type
    return (
        ("setting", scaling, case.setting),
        ("probe", case.probe.name),
        ("dtype", scaling, case.dtype),
    )


def _telling_first(cases: Iterable[Case]) -> list[Case]:
    """Wide dtypes and long calls hide the least, and a named probe varies one thing only."""
    return sorted(cases, key=lambda c: (c.probe.mixed, -c.format.digits, c.probe.name != "edges"))


def _first_by(key: Callable[[Case], object], cases: Iterable[Case]) -> list[Case]:
    first: dict[object, Case] = {}
    for case in _telling_first(cases):
        first.setdefault(key(case), case)
    return list(first.values())


def one_of_each_setting(cases: Iterable[Case]) -> list[Case]:
    return _first_by(lambda case: facets(case)[0], cases)


def covering(cases: Iterable[Case], limit: int) -> list[Case]:
    """Cases that between them have every facet, those that bring the most first."""
    waiting = _telling_first(cases)
    seen: set[tuple[str, ...]] = set()
    chosen: list[Case] = []
    for wanted in (2, 1):
        for case in waiting:
            if len(set(facets(case)) - seen) >= wanted:
                seen.update(facets(case))
                chosen.append(case)
    return chosen[:limit]


def is_gentle(case: Case) -> bool:
    """Whether its positions are small enough to fit a parameter by."""
    return case.probe.reach <= 64 and case.probe.data == "random" and not case.before


def gentle(cases: Sequence[Case]) -> list[Case]:
    """For each scaling, a case to fit parameters by."""
    return _first_by(lambda case: case.rope.scaling.rope_type, filter(is_gentle, cases))
