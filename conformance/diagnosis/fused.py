"""`FusedSimulation`: the stages of a fused kernel, round the steps of a `Simulation`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Carried, Estimate, Table
from ropespec.conformance.diagnosis.simulation import Simulation, as_a_kernel
from ropespec.conformance.diagnosis.stages import CodeStep, NormStep
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import to_canonical
from ropespec.oracle.references import Reference
from ropespec.oracle.references.chain import Given
from ropespec.oracle.references.norm_gradient import NormGradient
from ropespec.oracle.references.rotation import Gradient, Rotated
from ropespec.oracle.stages.cache import cached
from ropespec.oracle.stages.norm import weights_of
from ropespec.oracle.stages.results import cached_parts, read_caches
from ropespec.spec.budget.rounding import INHERITED
from ropespec.spec.call.stages.norm import Norm
from ropespec.spec.call.stages.quantisation import Quantisation
from ropespec.spec.precision import FLOAT8
from ropespec.spec.quantisation import DynamicScale


def first_stray_slot(slot: int | None) -> Floats:
    """The last result of a kernel with a cache: the first slot it wrote that is no token's."""
    return np.full((1, 1, 1, 1), -1.0 if slot is None else slot)


@dataclass(frozen=True)
class FusedSimulation(Simulation):
    # What the kernel gave, by name. Its codes follow from the scales that it computed.
    got: Mapping[str, Floats] = field(default_factory=dict)

    def results(self) -> list[Estimate]:
        signature = self.context.signature
        with as_a_kernel():
            done = {name: self.rotate(name) for name in signature.rotated}
            if "v" in signature.unpacked:
                done["v"] = self._values()
            returned = self._returned(self._through("returned", self._unrotated, done))
            return [*(returned[name] for name in signature.results), *self._written(done)]

    def gradients(self, upstream: Sequence[Floats]) -> list[Estimate] | None:
        """Those of the data. A weight's is not simulated."""
        names = self.context.signature.unpacked
        with as_a_kernel():
            norms = filter(None, (self._in(name)._norm(name) for name in names))
            if self._changes_the_map or not all(norm.has_known_gradient for norm in norms):
                return None
            pairs = zip(names, upstream, strict=True)
            return [self._in(name, backward=True)._gradient(name, sent) for name, sent in pairs]

    def _norm(self, name: str) -> NormStep | None:
        stage = self.context.signature.stage(Norm)
        if not stage or not stage.applies_to(name):
            return None
        step: NormStep | None = NormStep(stage.rule, weights_of(self.context.inputs, name))
        for change in self._steps("norm"):
            step = step and change(self.context, name, step)
        return step

    def _loaded(self, name: str) -> Given:
        return Given(self._through("load", name, self.context.data[name]), self.context.format)

    def _carried(self, estimate: Estimate) -> Carried:
        return Carried(estimate, self.context.format)

    def _after(self, first: Estimate, back: bool, data: Floats, table: Table) -> Estimate:
        """A turn that inherits the error of the norm."""
        if data is not first.value:  # a mistake has moved or changed the channels
            worst = first.budget.max(-1, keepdims=True)
            first = replace(first, budget=np.broadcast_to(worst, data.shape))
        turn = Rotated(table, data, self.context.format, (INHERITED,))
        turn = Gradient.of(turn, data) if back else turn
        return Estimate.of(replace(turn, source=self._carried(first)), self._precision)

    def _turned(self, data: Reference, norm: NormStep | None, table: Table) -> Estimate:
        if norm and norm.rule.order == "before":
            normed = Estimate.of(norm.of(data), self._precision)
            return self._wrapped("turn", partial(self._after, normed, False))(normed.value, table)
        turned = self._wrapped("turn", self._turn)(data.value, table)
        if not norm:
            return turned
        normed = Estimate.of(norm.of(self._carried(turned)), self._precision)
        return replace(normed, pairs=turned.pairs)

    def _rotated(self, name: str, table: Table | None = None) -> Estimate:
        turned = self._turned(self._loaded(name), self._norm(name), table or self.table(name))
        stored: Estimate = self._through("store", name, turned)
        return stored

    def _unrotated(self, name: str) -> Estimate:
        data, norm = self._loaded(name), self._norm(name)
        return Estimate.of(norm.of(data) if norm else data, self._precision)

    def _values(self) -> Estimate:
        data = self._in("v")._loaded("v")
        norm = self._norm("k") if any(self._steps("norms_values")) else None
        if any(self._steps("turns_values")):
            return self._turned(data, norm, self.table("k"))
        return Estimate.of(norm.of(data) if norm else data, self._precision)

    def _gradient(self, name: str, upstream: Floats) -> Estimate:
        if name == "v":
            return Estimate.exactly(upstream)
        if not (norm := self._norm(name)):
            return super()._gradient(name, upstream)
        data, table = self._loaded(name), self.table(name)
        if norm.rule.order == "before":
            sent = self._carried(super()._gradient(name, upstream))
            return Estimate.of(NormGradient(sent, norm.of(data)), self._precision)
        forward = norm.of(self._carried(self._turn(data.value, table)))
        back = Estimate.of(NormGradient(Given(upstream, data.format), forward), self._precision)
        return self._wrapped("backward", partial(self._after, back, True))(back.value, table)

    def _coded(
        self, name: str, data: Estimate, dtype: str, scale_name: str
    ) -> tuple[Estimate, dict[str, Estimate]]:
        """The codes, and any scales that are computed for them."""
        context, stage = self.context, self.context.signature.stage(Quantisation)
        assert stage is not None
        given = stage.scale_of(name)
        scale = float(context.inputs.staged[given][0]) if given else stage.dynamic or 1.0
        step = CodeStep(FLOAT8[dtype], stage.limit_of(FLOAT8[dtype]), scale)
        step, source = self._in(name)._through("quantise", name, step), self._carried(data)
        if not isinstance(step.scale, DynamicScale):
            return step.codes(source, None, self._precision), {}
        scales = step.scales(source, self._precision)
        stored = self.got.get(scale_name, scales.value)
        return step.codes(source, stored, self._precision), {scale_name: scales}

    def _returned(self, done: Mapping[str, Estimate]) -> dict[str, Estimate]:
        signature, results = self.context.signature, dict(done)
        if (stage := signature.stage(Quantisation)) and stage.out_dtype:
            names = {data: name for name, data in stage.returned_scales(signature).items()}
            for data in signature.returned:
                coded = self._coded(data, done[data], stage.out_dtype, names.get(data, ""))
                results |= {data: coded[0], **coded[1]}
        return results

    def _written(self, done: Mapping[str, Estimate]) -> Iterator[Estimate]:
        """What each token's slot holds afterwards, and then the first stray slot."""
        context, signature = self.context, self.context.signature
        if not signature.cached:
            return
        stage, entries = signature.stage(Quantisation), dict[str, Estimate]()
        for data, entry in self._through("cached", self._unrotated, done).items():
            entries[cached(data)] = entry
            if stage and stage.cache_dtype and data in signature.cached:
                coded = self._coded(data, entry, stage.cache_dtype, cached(f"{data}_scale"))
                entries |= {cached(data): coded[0], **coded[1]}
        strays: list[int] = []
        for index, part in enumerate(cached_parts(context.inputs)):
            written = self._through("slots", part.data, context.slots)
            if written.max(initial=-1) >= context.slot_count:
                raise IndexError("a slot is outside the cache")
            strays += np.setdiff1d(written[written >= 0], context.slots).tolist()
            entry = entries[part.name]
            yield entry if written is context.slots else _read_back(context, index, entry, written)
        yield Estimate.exactly(first_stray_slot(min(strays, default=None)))


def _read_back(context: CallContext, part: int, entries: Estimate, written: Integers) -> Estimate:
    """Each slot holds the last entry that was written to it, or what it held before."""
    writer = np.full(context.slot_count + 1, -1)  # the last takes what is not written
    writer[written.ravel()] = np.arange(written.size)
    found = writer[context.slots]
    row, token = np.divmod(found, written.shape[1])
    moved = entries.gathered(lambda array: array[row, :, token].swapaxes(1, 2))
    before = list(read_caches(context.inputs, context.inputs.staged))[part]
    before = to_canonical(before, context.signature.layout).astype(np.float64)
    return moved.patched((found < 0)[:, None, :, None], before)
