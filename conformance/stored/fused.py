"""A fused case's stored answers, in the form that the judge takes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.stored.adapt import UnfitError
from ropespec.conformance.stored.recorded import Recorded
from ropespec.oracle.geometry import to_canonical
from ropespec.oracle.golden.contents import Tensors, differing, tensor_name
from ropespec.oracle.golden.entry import ManifestEntry
from ropespec.oracle.golden.fused import NOT_JUDGED, as_bits
from ropespec.oracle.references import Bounds, Output
from ropespec.oracle.stages.results import cached_parts, read_caches
from ropespec.oracle.vector import Vector, vector_of
from ropespec.spec.call.parameters import SETTINGS
from ropespec.spec.call.signature import Signature
from ropespec.spec.precision import FLOAT8, FORMATS

_PARTS = ("expected", "budget", "uninformative", "norm_budget", "pairs")


def by_block(cache: NDArray[Any]) -> NDArray[Any]:
    """A whole cache is judged as a row for each block."""
    return cache.reshape(len(cache), -1)


def fused_outputs(entry: ManifestEntry, tensors: Tensors) -> list[Output]:
    """The results, and then each cache whole."""
    signature, outputs = entry.case.signature, []
    for name in entry.outputs:
        parts, axes = _parts(tensors, name), signature.layout
        if name in signature.caches:
            parts, axes = {part: by_block(values) for part, values in parts.items()}, "td"
        outputs.append(_output(entry, name, axes, entry.dtype_of(name), parts))
    return outputs


def fused_vector(entry: ManifestEntry, tensors: Tensors, signature: Signature) -> Vector:
    """For a kernel that takes the very arguments of the case, which are drawn again."""
    if _call(signature) != _call(entry.case.signature):
        raise UnfitError("another declaration")
    vector = vector_of(entry.case)
    drawn = {name: as_bits(each) for name, each in vector.arguments.items()}
    if differing(drawn, {name: tensors[name] for name in drawn}):
        raise UnfitError("inputs that this release does not draw")
    outputs = fused_outputs(entry, tensors)[: len(signature.results)]
    read = {}
    for part in _PARTS[:3] if signature.caches else ():
        caches = {name: tensors[tensor_name(name, part)] for name in signature.caches}
        read[part] = list(read_caches(vector.inputs, caches))
    for number, cached in enumerate(cached_parts(vector.inputs)):
        parts = {part: values[number] for part, values in read.items()}
        output = _output(entry, cached.name, signature.layout, entry.dtype_of(cached.cache), parts)
        outputs.append(replace(output, live=vector.outputs[len(outputs)].live))
    inputs = replace(vector.inputs, signature=signature)
    return Vector(replace(entry.case, signature=signature), inputs, tuple(outputs))


def _call(signature: Signature) -> object:
    """All that decides the arguments, and what becomes of them."""
    stages = [replace(stage, taken=stage.taken - set(SETTINGS)) for stage in signature.stages]
    forms = signature.layout, signature.table, signature.table_dtype, signature.shared_table
    return signature.parameters - set(SETTINGS), forms, signature.shared_key, stages


def _parts(tensors: Tensors, output: str) -> dict[str, NDArray[Any]]:
    names = {part: tensor_name(output, part) for part in _PARTS}
    return {part: tensors[name] for part, name in names.items() if name in tensors}


def _output(
    entry: ManifestEntry, name: str, axes: str, dtype: str, parts: Mapping[str, NDArray[Any]]
) -> Output:
    canonical = {part: to_canonical(each, axes) for part, each in parts.items() if part != "pairs"}
    bounds = Bounds(
        canonical["budget"], canonical["uninformative"].astype(bool), canonical.get("norm_budget")
    )
    clauses = tuple(clause for clause in entry.clauses if not clause.startswith("library."))
    format = (FORMATS | FLOAT8)[dtype]
    reference = Recorded(canonical["expected"], bounds, format, clauses, parts.get("pairs"), None)
    live = np.asarray((bounds.budget != NOT_JUDGED).any((1, 3)))
    return Output(name, axes, reference, live=None if live.all() else live)
