"""What a fused kernel should give, and how that is read from what it returned and cached."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.data import draw_upstream
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import from_canonical
from ropespec.oracle.references import Output
from ropespec.oracle.references.chain import Given
from ropespec.oracle.rounding import round_to
from ropespec.oracle.scopes.steps import ExactSteps
from ropespec.oracle.stages import stages_for, twins
from ropespec.oracle.stages.cache import by_slot, cached
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.parameters import BIAS_OF, WEIGHT_OF
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.stages.norm import Norm
from ropespec.spec.call.stages.packing import unpack
from ropespec.spec.call.stages.quantisation import Quantisation
from ropespec.spec.call.strides import Strides
from ropespec.spec.precision import Format

# A weight's gradient is judged whole, so it is asked for only beside data up to this size.
_MOST_TRAINED = 2**20
_MOST_TRAINED_MIXED = 2**16
# With more rows than this, the upstream gradient shrinks, so that their sum fits a float16.
_ROWS = 1024
# In a top-heavy gradient: the first token's size, which keeps the others normal in float16; and
# the sum of the others, in roundoffs of the first.
_HEAVY = 64
_LIGHT_ROUNDOFFS = 64


@dataclass(frozen=True)
class CachedPart:
    """An output that lies in a cache."""

    name: str
    cache: str
    data: str  # that it is, or is the scales of
    channels: slice  # of an entry's head


def cached_parts(inputs: Inputs) -> Iterator[CachedPart]:
    signature, ends = inputs.signature, dict[str, int]()
    for data, cache in signature.cached.items():
        start = ends.get(cache, 0)
        ends[cache] = start + inputs.data[data].shape[-1]
        yield CachedPart(cached(data), cache, data, slice(start, ends[cache]))
    quantisation = signature.stage(Quantisation)
    for cache, data in quantisation.cached_scales(signature).items() if quantisation else ():
        yield CachedPart(cached(f"{data}_scale"), cache, data, slice(None))


def fused_outputs(steps: ExactSteps) -> tuple[Output, ...]:
    """The results, and then the parts that are cached."""
    inputs, signature = steps.inputs, steps.inputs.signature
    positions = inputs.positions["positions"][..., inputs.held]
    outputs = {}
    for name, data in inputs.data.items():
        reference = steps.rotate(name) if name in signature.rotated else Given(data, inputs.format)
        twin_of = twins.twin_of(data.shape[1]) if inputs.twinned else None
        outputs[name] = Output(name, signature.layout, reference, positions, twins=twin_of)
    for stage in stages_for(signature):
        outputs = stage.outputs(inputs, outputs)
    names = (*signature.results, *(part.name for part in cached_parts(inputs)))
    return tuple(outputs[name] for name in names)


def read_caches(inputs: Inputs, caches: Mapping[str, NDArray[Any]]) -> Iterator[NDArray[Any]]:
    """Each cached part, in the layout of the data. A padded token gets the first slot's entry."""
    slots = np.atleast_2d(inputs.staged["slots"]).clip(0)
    for part in cached_parts(inputs):
        cache, heads = (
            by_slot(inputs, part.cache, caches[part.cache]),
            inputs.data[part.data].shape[1],
        )
        heads = heads if cache.ndim > 2 else 1  # a scale for each token
        width = math.prod(cache.shape[2:]) // heads
        entries = cache[divmod(slots, cache.shape[1])].reshape(*slots.shape, heads, width)
        yield from_canonical(entries[..., part.channels].swapaxes(1, 2), inputs.signature.layout)


def stray_write(inputs: Inputs, name: str, cache: NDArray[Any]) -> int | None:
    """The first slot that has changed, though it is no token's."""
    before, after = (by_slot(inputs, name, each) for each in (inputs.staged[name], cache))
    slots, block_size = inputs.staged["slots"], before.shape[1]
    free = np.setdiff1d(np.arange(len(before) * block_size), slots, assume_unique=True)
    where, bits = divmod(free, block_size), f"u{before.itemsize}"
    changed = before[where].view(bits) != after[where].view(bits)
    found = free[changed.reshape(len(free), -1).any(-1)]
    return int(found[0]) if len(found) else None


def trained_weights(case: Case, inputs: Inputs) -> dict[str, str]:
    """The norm's weights whose gradients are asked for, and the data that each is for."""
    norm, most = (
        case.signature.stage(Norm),
        _MOST_TRAINED_MIXED if case.probe.mixed else _MOST_TRAINED,
    )
    return {
        name: data
        for name, data in (norm.weights.items() if norm and not norm.frozen_weights else ())
        if name not in case.probe.conditions.frozen and inputs.data[data].size <= most
    }


def fused_backward(
    case: Case, inputs: Inputs, outputs: tuple[Output, ...]
) -> tuple[dict[str, Floats], dict[str, Output]]:
    """What is sent back into each result, and the gradient of each tensor of data and weight."""
    from ropespec.oracle.references.norm_gradient import backward  # as late as the stages' rules

    signature, weighted = case.signature, trained_weights(case, inputs).values()
    upstream, gradients = {}, {}
    for output in outputs:
        data = output.name
        sent = upstream[data] = _upstream(case, inputs, output, data in weighted)
        found = backward(output.reference, sent)
        gradients[data] = replace(output, name=f"{data}.grad", reference=found.data)
        for names, reference in ((WEIGHT_OF, found.weight), (BIAS_OF, found.bias)):
            if reference is not None and signature.takes(name := names[data]):
                gradients[name] = Output(f"{name}.grad", _weight_axes(signature), reference)
    return upstream, gradients


def read_gradients(
    invocation: Invocation[int], gradients: Mapping[str, NDArray[Any]]
) -> Iterator[NDArray[Any]]:
    """From those of the arguments, in the shapes of their outputs."""
    signature, extents = invocation.signature, invocation.extents
    for name, gradient in gradients.items():
        if name == "qkv":
            yield from unpack(gradient, extents).values()
        elif name not in signature.data and _weight_axes(signature) == "hd":
            norm = signature.stage(Norm)
            assert norm is not None
            yield gradient.reshape(extents.heads[norm.weights[name]], -1)
        else:
            yield gradient


def _weight_axes(signature: Signature) -> str:
    norm = signature.stage(Norm)
    return "hd" if norm and norm.rule.all_heads else "d"


def _upstream(case: Case, inputs: Inputs, output: Output, has_weight: bool) -> Floats:
    name, (rows, heads, tokens, _) = output.name, inputs.data[output.name].shape
    sent = draw_upstream(twins.narrowed(case) if inputs.twinned else case, inputs, name)
    if case.probe.conditions.gradient == Strides.BROADCAST:
        return sent
    sent = sent[:, :, inputs.held]
    sent = twins.widened(sent, heads) if inputs.twinned else sent
    if not has_weight:
        return sent
    # With the result mixed in, the rows of a weight's gradient add up, so none can go missing.
    sent = (sent + output.reference.value) / 2
    if case.probe.data == "top-heavy":
        return round_to(sent * _top_heavy(tokens, case.format), case.format)
    return round_to(sent / 2 ** (rows * heads * tokens // _ROWS).bit_length(), case.format)


def _top_heavy(tokens: int, format: Format) -> Floats:
    """A factor for each token. A sum in `format` that holds the first token's term is not moved by
    another's, nor by a small tile of them. Together they still outweigh the first one's budget."""
    factors: Floats = np.full((tokens, 1), _LIGHT_ROUNDOFFS * format.roundoff / max(tokens, 1))
    factors[:1] = 1
    return factors * _HEAVY
