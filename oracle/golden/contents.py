"""What one vector file holds, and its bytes."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize

from ropespec.oracle.arguments import Inputs, decode
from ropespec.oracle.cases.case import Case
from ropespec.oracle.geometry import from_canonical
from ropespec.oracle.references import Output
from ropespec.oracle.rounding import stored
from ropespec.oracle.vector import Vector
from ropespec.spec.call.signature import Signature
from ropespec.spec.precision import Precision
from ropespec.spec.validation import InputError

Tensors = dict[str, NDArray[Any]]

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


def input_name(parameter: str, signature: Signature) -> str:
    """A query that is only rotated is called `x`, so that every such file starts the same way."""
    return "x" if parameter == "q" and signature.scope.returns_rotated else parameter


def result_names(signature: Signature) -> tuple[str, ...]:
    return (RESULT, *signature.results[1:]) if signature.data else signature.results


def tensor_name(result: str, part: str) -> str:
    """`budget` for the main result, and `k.budget` or `cos.budget` for another."""
    return part if result == RESULT else f"{result}.{part}"


def tensors_of(vector: Vector, precision: Precision) -> Tensors:
    signature = vector.case.signature
    tensors: Tensors = {}
    if signature.scope.has_tokens:  # even if a kernel is told of them in another way, or not at all
        positions = vector.inputs.positions["positions"].astype(np.int64)
        tensors["positions"] = positions[..., 0, :] if signature.packed else positions
    for parameter, values in vector.arguments.items():
        if parameter == "freqs_cis":  # many readers of safetensors have no complex type
            values = np.stack([values.real, values.imag], -1)
        tensors[input_name(parameter, signature)] = values
    for result, output in zip(result_names(signature), vector.outputs, strict=True):
        for part, values in _answers(output, precision).items():
            tensors[tensor_name(result, part)] = values
    return {name: np.ascontiguousarray(values) for name, values in tensors.items()}


def inputs_in(case: Case, tensors: Tensors) -> Inputs:
    """What `tensors_of` stored of a case's inputs."""
    signature = case.signature
    names = (*signature.tensors, *["positions"] * signature.scope.has_tokens)
    arguments = {name: tensors[input_name(name, signature)] for name in names}
    if (parts := arguments.get("freqs_cis")) is not None:
        arguments["freqs_cis"] = parts[..., 0] + 1j * parts[..., 1]
    return decode(arguments, signature, case.rope, case.format)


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


def malformed(case: Case, tensors: Tensors) -> str | None:
    """Why these cannot be the tensors of this case, if they cannot."""
    signature = case.signature
    axes, paired = signature.axes_of(signature.results[0]), signature.scope.returns_rotated
    needed = {input_name(name, signature) for name in signature.tensors}
    needed |= {"positions"} if signature.scope.has_tokens else set()
    parts = ["expected", "rounded", "budget", "uninformative"]
    for result in result_names(signature):
        needed |= {tensor_name(result, p) for p in parts + ["pairs", "norm_budget"] * paired}
    if missing := sorted(needed - tensors.keys()):
        return f"it has no tensor {missing[0]}"
    for result in result_names(signature):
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


def to_bytes(tensors: Tensors) -> bytes:
    """No metadata goes in: safetensors would write its keys in a random order."""
    return safetensors.numpy.save(tensors)


def from_bytes(content: bytes) -> Tensors:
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
