"""A fused case's stored answers, in the form that the judge takes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.stored.adapt import UnfitError
from ropespec.conformance.stored.recorded import answers_in, recorded_from
from ropespec.oracle.golden.answers import NOT_JUDGED, Answers
from ropespec.oracle.golden.contents import Tensors, differing, tensor_name
from ropespec.oracle.golden.entry import ManifestEntry
from ropespec.oracle.golden.fused import as_bits
from ropespec.oracle.references import Output
from ropespec.oracle.stages.results import cached_parts, read_caches
from ropespec.oracle.vector import Vector, vector_of
from ropespec.spec.call.parameters import SETTINGS
from ropespec.spec.call.signature import Signature

_OF_A_CACHE = ("expected", "budget", "uninformative")


def by_block(cache: NDArray[Any]) -> NDArray[Any]:
    """A whole cache is judged as a row for each block."""
    return cache.reshape(len(cache), -1)


def stored_fused_outputs(entry: ManifestEntry, tensors: Tensors) -> list[Output]:
    """The results, and then each cache whole."""
    signature, outputs = entry.case.signature, []
    for name in entry.outputs:
        parts, axes = answers_in(tensors, name), signature.layout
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
    outputs = stored_fused_outputs(entry, tensors)[: len(signature.results)]
    read = {}
    for part in _OF_A_CACHE if signature.caches else ():
        caches = {name: tensors[tensor_name(name, part)] for name in signature.caches}
        read[part] = list(read_caches(vector.inputs, caches))
    for number, cached in enumerate(cached_parts(vector.inputs)):
        parts = {part: values[number] for part, values in read.items()}
        output = _output(entry, cached.name, signature.layout, entry.dtype_of(cached.cache), parts)
        drawn_output = vector.outputs[len(outputs)]
        outputs.append(replace(output, live=drawn_output.live, slots=drawn_output.slots))
    inputs = replace(vector.inputs, signature=signature)
    return Vector(replace(entry.case, signature=signature), inputs, tuple(outputs))


def _call(signature: Signature) -> object:
    """All that decides the arguments, and what becomes of them."""
    stages = [replace(stage, taken=stage.taken - set(SETTINGS)) for stage in signature.stages]
    forms = signature.layout, signature.table, signature.table_dtype, signature.shared_table
    return signature.parameters - set(SETTINGS), forms, signature.shared_key, stages


def _output(entry: ManifestEntry, name: str, axes: str, dtype: str, answers: Answers) -> Output:
    reference = recorded_from(entry, answers, axes, dtype)
    live = np.asarray((reference.limits.budget != NOT_JUDGED).any((1, 3)))
    return Output(name, axes, reference, live=None if live.all() else live)
