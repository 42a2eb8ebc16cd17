"""What a fused kernel's vector holds: its arguments, and each result and cache afterwards."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.golden.answers import NOT_JUDGED, Answers, answers_for
from ropespec.oracle.stages.results import cached_parts, read_caches
from ropespec.oracle.vector import Vector
from ropespec.spec.call.signature import Signature
from ropespec.spec.precision import FLOAT8, Precision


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


def answers(vector: Vector, precision: Precision) -> Iterator[tuple[str, Answers]]:
    """For each output, its `expected`, its `budget` and so on."""
    signature, inputs = vector.case.signature, vector.inputs
    parts = {
        output.name: answers_for(output, precision, certified=False) for output in vector.outputs
    }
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


def as_bits(tensor: NDArray[Any]) -> NDArray[Any]:
    """Few readers of safetensors know the 8-bit floats."""
    return tensor.view(np.uint8) if tensor.dtype.name in FLOAT8 else tensor
