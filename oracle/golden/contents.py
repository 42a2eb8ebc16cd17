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
from ropespec.oracle.golden import fused
from ropespec.oracle.golden.answers import answers_for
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
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "I64": np.int64,
    "I32": np.int32,
    "I16": np.int16,
    "U16": np.uint16,
    "U8": np.uint8,
}


def input_name(parameter: str, signature: Signature) -> str:
    """A query that is only rotated is called `x`, so that every such file starts the same way."""
    only_rotated = signature.scope.returns_rotated and not signature.stages
    return "x" if parameter == "q" and only_rotated else parameter


def result_names(signature: Signature) -> tuple[str, ...]:
    if signature.stages:
        return fused.output_names(signature)
    return (RESULT, *signature.results[1:]) if signature.data else signature.results


def tensor_name(result: str, part: str) -> str:
    """`budget` for the main result, and `k.budget` or `cos.budget` for another."""
    return part if result == RESULT else f"{result}.{part}"


def tensors_of(vector: Vector, precision: Precision) -> Tensors:
    signature = vector.case.signature
    tensors: Tensors = {}
    if signature.stages:
        answers = fused.answers(vector, precision)
        tensors = {f"{n}.{part}": each for n, parts in answers for part, each in parts.items()}
        return {
            name: np.ascontiguousarray(fused.as_bits(values))
            for name, values in (vector.arguments | tensors).items()
        }
    if signature.scope.has_tokens:  # even if a kernel is told of them in another way, or not at all
        positions = vector.inputs.positions["positions"].astype(np.int64)
        tensors["positions"] = positions[..., 0, :] if signature.packed else positions
    for parameter, values in vector.arguments.items():
        if parameter == "freqs_cis":  # many readers of safetensors have no complex type
            values = np.stack([values.real, values.imag], -1)
        tensors[input_name(parameter, signature)] = values
    for result, output in zip(result_names(signature), vector.outputs, strict=True):
        for part, values in answers_for(output, precision, certified=True).items():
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


def malformed(case: Case, tensors: Tensors) -> str | None:
    """Why these cannot be the tensors of this case, if they cannot."""
    signature = case.signature
    needed = {input_name(name, signature) for name in signature.tensors}
    needed |= {"positions"} if signature.scope.has_tokens and not signature.stages else set()
    parts = ["expected", "rounded", "budget", "uninformative"]

    def has_pairs(result: str) -> bool:
        if signature.stages:
            return any(tensor_name(result, part) in tensors for part in ("pairs", "norm_budget"))
        return signature.scope.returns_rotated

    for result in result_names(signature):
        paired = has_pairs(result)
        needed |= {tensor_name(result, p) for p in parts + ["pairs", "norm_budget"] * paired}
    if missing := sorted(needed - tensors.keys()):
        return f"it has no tensor {missing[0]}"
    for result in result_names(signature):
        shape, *others = (tensors[tensor_name(result, part)].shape for part in parts)
        axes = signature.axes_of(signature.results[0] if result == RESULT else result)
        is_cache = result in signature.caches
        fits = shape == tensors[result].shape if is_cache else len(shape) == len(axes)
        if not fits or 0 in shape or any(other != shape for other in others):
            return f"the answers for {result} do not all have one shape, with the axes {axes}"
        if has_pairs(result):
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
