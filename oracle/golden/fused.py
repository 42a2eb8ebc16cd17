"""What a fused kernel's vector holds: its arguments, and each result and cache as it leaves them.

The answers have the form of any other vector's, so one pass rule serves. An interval that is not
centred on the exact value is stored as its middle and half its width.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.evaluate.arrays import Floats, binade
from ropespec.oracle.geometry import from_canonical
from ropespec.oracle.references import Output
from ropespec.oracle.references.quantisation import Interval
from ropespec.oracle.rounding import stored
from ropespec.oracle.stages.results import cached_parts, read_caches
from ropespec.oracle.vector import Vector
from ropespec.spec.call.signature import Signature
from ropespec.spec.precision import FLOAT8, Format, Precision

# The budget of an element of a padded token, which may hold anything.
NOT_JUDGED = -1.0


def output_names(signature: Signature) -> tuple[str, ...]:
    return (*signature.results, *signature.caches)


def options_of(signature: Signature) -> dict[str, Any]:
    """Those of its stages that have a value, as `@ropespec.kernel` takes them."""
    every = ((name, getattr(stage, name)) for stage in signature.stages for name in stage.options())
    return {name: list(v) if isinstance(v, tuple) else v for name, v in every if v is not None}


def dtypes_of(vector: Vector) -> dict[str, str]:
    """Of each output."""
    signature = vector.case.signature
    results = zip(signature.results, vector.outputs, strict=False)
    caches = {name: vector.arguments[name].dtype.name for name in signature.caches}
    return {name: output.reference.format.name for name, output in results} | caches


def answers(vector: Vector, precision: Precision) -> Iterator[tuple[str, dict[str, NDArray[Any]]]]:
    """For each output, its `expected`, its `budget` and so on."""
    signature, inputs = vector.case.signature, vector.inputs
    parts = {output.name: _parts(output, precision) for output in vector.outputs}
    for name in signature.results:
        yield name, parts[name]
    before = {name: vector.arguments[name] for name in signature.caches}
    numbered = {name: np.arange(each.size).reshape(each.shape) for name, each in before.items()}
    whole = {
        name: {
            "expected": each.astype(np.float64),
            "rounded": each.copy(),
            "budget": np.zeros(each.shape),
            "uninformative": np.zeros(each.shape, np.uint8),
        }
        for name, each in before.items()
    }
    places = read_caches(inputs, numbered) if before else ()
    for part, where in zip(cached_parts(inputs), places, strict=True):
        written = parts[part.name]["budget"] != NOT_JUDGED
        for key, values in whole[part.cache].items():
            values.reshape(-1)[where[written]] = parts[part.name][key][written]
    yield from whole.items()


def _parts(output: Output, precision: Precision) -> dict[str, NDArray[Any]]:
    reference = output.reference
    bounds, expected = reference.bounds(precision), reference.value
    budget = bounds.budget
    if isinstance(bounds, Interval):
        low, high = _ends(bounds, reference.format)
        expected, budget = (low + high) / 2, (high - low) / 2
    live = True if output.live is None else output.live[:, None, :, None]
    canonical = {
        "expected": expected + 0.0,
        "rounded": stored(reference.value + 0.0, reference.format),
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

    def spacing(values: Floats) -> Floats:
        return np.maximum(binade(values), format.smallest_normal) * (2 * format.roundoff)

    low = np.ceil(low / spacing(low)) * spacing(low)
    high = np.floor(high / spacing(high)) * spacing(high)
    return low.clip(min=-format.largest), high.clip(max=format.largest)


def as_bits(tensor: NDArray[Any]) -> NDArray[Any]:
    """Few readers of safetensors know the 8-bit floats."""
    return tensor.view(np.uint8) if tensor.dtype.name in FLOAT8 else tensor
