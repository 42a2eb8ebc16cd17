"""The answers that a vector stores for one output: its `expected`, its `budget` and so on.

Every output has the same parts, so one pass rule serves. An interval that is not centred on the
exact value is stored as its middle and half its width.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.evaluate.arrays import Floats, binade
from ropespec.oracle.geometry import from_canonical
from ropespec.oracle.references import Output
from ropespec.oracle.references.quantisation import Interval
from ropespec.oracle.rounding import spacing, stored
from ropespec.spec.precision import Format, Precision

Answers = dict[str, NDArray[Any]]

# The budget of an element of a padded token, which may hold anything.
NOT_JUDGED = -1.0


def answers_for(output: Output, precision: Precision, certified: bool) -> Answers:
    """Unless `certified`, `rounded` is the float64 value rounded once more."""
    reference = output.reference
    bounds, expected = reference.bounds(precision), reference.value
    budget = bounds.budget
    if isinstance(bounds, Interval):
        low, high = _ends(bounds, reference.format)
        expected, budget = (low + high) / 2, (high - low) / 2
    live = True if output.live is None else output.live[:, None, :, None]
    # Adding 0 clears the sign of a zero, which NumPy's minimum and maximum leave to the CPU.
    rounded = reference.rounded() if certified else reference.value + 0.0
    canonical = {
        "expected": expected + 0.0,
        "rounded": stored(rounded, reference.format),
        "budget": np.where(live, np.broadcast_to(budget + 0.0, expected.shape), NOT_JUDGED),
        "uninformative": np.broadcast_to(bounds.uninformative, expected.shape).astype(np.uint8),
    }
    if bounds.norm_budget is not None:
        canonical["norm_budget"] = np.where(live, bounds.norm_budget, NOT_JUDGED)
    parts = {part: from_canonical(values, output.axes) for part, values in canonical.items()}
    return parts if bounds.norm_budget is None else {**parts, "pairs": np.asarray(reference.pairs)}


def _ends(interval: Interval, format: Format) -> tuple[Floats, Floats]:
    """The least and the greatest number of the format that pass. Their middle is exact."""
    low, high = interval.value - interval.below, interval.value + interval.above
    if interval.powers_of_two:
        return np.where(binade(low) == low, low, 2 * binade(low)), binade(high)
    low = np.ceil(low / spacing(low, format)) * spacing(low, format)
    high = np.floor(high / spacing(high, format)) * spacing(high, format)
    return low.clip(min=-format.largest), high.clip(max=format.largest)
