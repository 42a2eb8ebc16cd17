"""For mistakes that leave something open in each call, which its results then settle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ropespec.conformance.diagnosis.estimate import Estimate
from ropespec.conformance.diagnosis.mistake import Mistake, Trial
from ropespec.oracle.evaluate.arrays import Floats, Integers


def nearest(
    trial: Trial, options: Sequence[Mistake], over: tuple[int, ...]
) -> list[tuple[Estimate, Integers]]:
    """Each result, pieced together from the options, and the one that each piece is from.

    A piece spans the axes `over`. It is from no option, -1, if it is right as it is.
    """
    pieced = []
    simulated = [trial.estimates(), *map(trial.estimates, options)]
    for got, right, *others in zip(trial.got, *simulated, strict=False):
        chosen = np.argmin([_misfit(each, got, over) for each in (right, *others)], 0) - 1
        for index, other in enumerate(others):
            right = right.patched(chosen == index, other)
        pieced.append((right, chosen))
    return pieced


def _misfit(estimate: Estimate, got: Floats, over: tuple[int, ...]) -> Floats:
    """The number of elements that are outside their budgets, with their errors to break ties."""
    missed = ~replace(estimate, norm_budget=None).holds(got)
    errors = np.nan_to_num(np.abs(estimate.value - got) * missed).sum(over, keepdims=True)
    return np.asarray(missed.sum(over, keepdims=True) + np.arctan(errors) / 2)


def reading_anything(mistake: Mistake) -> Mistake:
    """A mistake reads NaN past the end of a tensor, where a kernel may find any number."""

    def refitted(trial: Trial) -> list[Estimate]:
        def anything(got: Floats) -> Estimate:
            return Estimate(got, np.full(got.shape, np.inf), np.ones(got.shape, bool))

        pairs = zip(trial.estimates(mistake), trial.got, strict=False)
        return [each.patched(np.isnan(each.value), anything(got)) for each, got in pairs]

    return replace(mistake, refitted=refitted, general=True)
