"""What one vector file holds, and its bytes."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize

from ropespec.oracle.cases.call import PARAMETERS, WEIGHTS
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.vector import Output, Tensors, Vector
from ropespec.oracle.geometry import from_canonical, table_axes
from ropespec.oracle.rounding import stored
from ropespec.spec.precision import Precision
from ropespec.spec.validation import InputError

RESULT = "y"  # the name of a case's main result

_DTYPES = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "I64": np.int64,
    "I32": np.int32,
    "I16": np.int16,
    "U16": np.uint16,
    "U8": np.uint8,
}


def input_name(parameter: str, scope: str) -> str:
    """Outside attention the query is called `x`, so that every such file starts the same way."""
    return "x" if parameter == "q" and scope != "attention" else parameter


def result_names(case: Case) -> tuple[str, ...]:
    if case.call.scope == "table":
        return "cos", "sin"
    if case.call.scope == "permute":
        return WEIGHTS
    return (RESULT, "k") if case.call.data == ("q", "k") else (RESULT,)


def tensor_name(result: str, part: str) -> str:
    """`budget` for the main result, and `k.budget` or `cos.budget` for another."""
    return part if result == RESULT else f"{result}.{part}"


def tensors_of(vector: Vector, precision: Precision) -> Tensors:
    call = vector.case.call
    tensors: Tensors = {}
    if call.scope != "permute":  # even where a kernel is told of them in another way, or not at all
        positions = vector.positions[..., 0, :] if call.layout == "thd" else vector.positions
        tensors["positions"] = positions.astype(np.int64)
    for parameter, values in vector.inputs.items():
        if parameter == "freqs_cis":  # many readers of safetensors have no complex type
            values = np.stack([values.real, values.imag], -1)
        tensors[input_name(parameter, call.scope)] = values
    for result, output in zip(result_names(vector.case), vector.outputs, strict=True):
        for part, values in _answers(output, precision).items():
            tensors[tensor_name(result, part)] = values
    return {name: np.ascontiguousarray(values) for name, values in tensors.items()}


def _answers(output: Output, precision: Precision) -> Tensors:
    reference = output.reference
    bounds = reference.bounds(precision)
    # Adding 0 clears the sign of a zero, which NumPy's minimum and maximum leave to the CPU.
    canonical = {
        "expected": reference.value + 0.0,
        "rounded": stored(reference.rounded(), reference.format),
        "budget": bounds.budget + 0.0,
        "uninformative": bounds.uninformative.astype(np.uint8),
    }
    if bounds.norm_budget is not None:
        canonical["norm_budget"] = bounds.norm_budget
    answers = {part: from_canonical(values, output.axes) for part, values in canonical.items()}
    return answers if reference.pairs is None else {**answers, "pairs": reference.pairs}


def result_axes(case: Case) -> str:
    if case.call.scope == "permute":
        return "td"
    return table_axes(case.call.layout) if case.call.scope == "table" else case.call.layout


def malformed(case: Case, tensors: Tensors) -> str | None:
    """Why these cannot be the tensors of this case, if they cannot."""
    call, axes = case.call, result_axes(case)
    given = {input_name(name, call.scope) for name in call.inputs - set(PARAMETERS)}
    needed = given if call.scope == "permute" else given | {"positions"}
    parts = ["expected", "rounded", "budget", "uninformative"]
    paired = call.scope in ("apply", "rotate", "shift")
    for result in result_names(case):
        needed |= {tensor_name(result, p) for p in parts + ["pairs", "norm_budget"] * paired}
    if missing := sorted(needed - tensors.keys()):
        return f"it has no tensor {missing[0]}"
    for result in result_names(case):
        shape, *others = (tensors[tensor_name(result, part)].shape for part in parts)
        if len(shape) != len(axes) or 0 in shape or any(other != shape for other in others):
            return f"the answers for {result} do not all have one shape, with the axes {axes}"
        if paired:
            pairs, norms = (tensors[tensor_name(result, p)] for p in ("pairs", "norm_budget"))
            count = case.rope.rotary_dim // 2
            fits = (pairs.shape, norms.shape) == ((2, count), (*shape[:-1], count))
            if not fits or pairs.min() < 0 or pairs.max() >= shape[-1]:
                return f"the pairs of {result} are not those of a width of {2 * count}"
    return None


def encode(tensors: Tensors) -> bytes:
    """No metadata goes in: safetensors would write its keys in a random order."""
    return safetensors.numpy.save(tensors)


def decode(content: bytes) -> Tensors:
    """safetensors' own NumPy reader lacks bfloat16."""
    try:
        views = deserialize(content)  # type: ignore[no-untyped-call]
    except SafetensorError as error:
        raise InputError(f"not a safetensors file: {error}") from None
    tensors: Tensors = {}
    for name, view in sorted(views, key=lambda named: named[0]):
        if view["dtype"] not in _DTYPES:
            raise InputError(f"{name!r} has the dtype {view['dtype']}, which no vector uses")
        tensors[name] = np.frombuffer(view["data"], _DTYPES[view["dtype"]]).reshape(view["shape"])
    return tensors


def differing(one: Mapping[str, NDArray[Any]], other: Mapping[str, NDArray[Any]]) -> list[str]:
    """The names of the tensors that are not the same in both, bit for bit."""

    def content(array: NDArray[Any] | None) -> object:
        return array is not None and (array.dtype, array.shape, array.tobytes())

    return [n for n in sorted({*one, *other}) if content(one.get(n)) != content(other.get(n))]
