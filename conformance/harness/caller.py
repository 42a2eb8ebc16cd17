"""Calls a kernel with one vector's inputs, under the conditions that its case asks for."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ropespec.conformance import backends, frameworks
from ropespec.conformance.buffers import GuardedBuffer, fill, same_bits
from ropespec.conformance.finding import NoGradient, OverwrittenResult, StrayWrite, Violation
from ropespec.conformance.frameworks.base import Array, Function, Placement
from ropespec.conformance.kernel import Kernel
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.geometry import from_canonical
from ropespec.oracle.stages.results import read_caches, read_gradients, stray_write
from ropespec.oracle.vector import Vector, vector_of
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.parameters import CACHES, DATA, SCALE_CACHES
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import GRADIENT, RESULT, RESULT_KEPT
from ropespec.spec.storage.cache import CACHE_KEPT

Results = tuple[NDArray[Any], ...]


@dataclass(frozen=True)
class CallResult:
    """`results` follows the vector's outputs and then its gradients, unless a rule was broken."""

    results: Results
    violations: tuple[Violation, ...]
    ran_on: str
    limits: tuple[str, ...] = ()
    dry_run: bool = False
    interpretable: bool = False
    circumstance: str = ""
    doubt: str = ""


@dataclass
class Caller:
    """Serves one case. An instance of a class is kept through a sequence of calls."""

    kernel: Kernel
    judged: bool = True  # if not, a backend may leave out work, and the results mean nothing
    _instances: dict[tuple[Rope, str], Function] = field(default_factory=dict)
    # The positions and tables of the last call, by their operands.
    _kept: dict[object, Placement] = field(default_factory=dict)
    # The last vector and its buffers, which no call changes.
    _filled: tuple[Vector, list[GuardedBuffer]] | None = None
    _returned: Sequence[Array] = ()  # by the last call

    def __call__(self, vector: Vector) -> CallResult:
        """Whatever the kernel raises is passed on, unless this machine is to blame."""
        kernel, attempt = self.kernel, partial(self._attempt, vector)
        if kernel.framework.name == "torch" and kernel.device == "cpu":
            from ropespec.conformance.harness.gpu_only import call_on_cpu  # which loads torch

            return call_on_cpu(kernel, vector.case, attempt)
        return attempt()

    def _attempt(self, vector: Vector, may_name_a_gpu: bool = True) -> CallResult:
        kernel, framework, invocation = self.kernel, self.kernel.framework, vector.invocation
        mode = vector.case.probe.conditions.mode
        earlier = () if vector.case.large else self._returned
        with framework.surroundings():
            held = _copies(earlier)
            buffers = self._buffers(vector)
            placements = [self._placed(buffer, mode) for buffer in buffers]
            arrays = _arrays(placements)
            call = partial(self._call, invocation, mode)
            returned: list[Array] = []
            ran_on = framework.device_name(kernel.device)
            trace = backends.Trace(
                vector.case, arrays, ran_on, call, invocation.sizes, self.judged, may_name_a_gpu
            )
            with backends.watching(trace, framework.name):
                results, broken = self._results(vector, arrays, returned)
            if trace.declined:
                raise trace.declined
            self._returned, overwritten = returned, _overwritten(earlier, held)
            damage = [
                buffer.damage(framework.read_back(placement, buffer), kernel.signature.writable)
                for buffer, placement in zip(buffers, placements, strict=True)
            ]
        violations = tuple(filter(None, [*trace.violations, broken, *damage, overwritten]))
        watched = trace.ran_on, tuple(trace.limits), trace.dry_run, trace.interpretable
        return CallResult(results, violations, *watched, trace.circumstance, trace.doubt)

    def _buffers(self, vector: Vector) -> list[GuardedBuffer]:
        if not self._filled or self._filled[0] is not vector:
            self._filled = vector, fill(vector.invocation.operands(), vector.arguments)
        return self._filled[1]

    def function_for(self, invocation: Invocation[Any], mode: Mode = Mode.PLAIN) -> Function:
        """The kernel, ready to be called with its tensors alone."""
        kernel, function = self.kernel, self.kernel.function
        if kernel.constructor is not None:
            # A model casts a module once: narrowing its buffers cannot be undone.
            key = invocation.rope, invocation.dtype if kernel.capabilities.module else ""
            if key not in self._instances:
                self._instances[key] = self._built(invocation, mode)
            function = self._instances[key]
        function = kernel.framework.in_mode(
            function, mode, kernel.device, bool(invocation.gradient)
        )
        return lambda **arrays: function(**_constants(kernel.parameters, invocation) | arrays)

    def _built(self, invocation: Invocation[Any], mode: Mode) -> Function:
        kernel = self.kernel
        construct = partial(kernel.function, **_constants(kernel.constructor or (), invocation))
        if not kernel.capabilities.module:
            instance: Function = construct()
            return getattr(instance, "forward", instance)
        meta_init = kernel.capabilities.meta_init if mode == Mode.META else None
        return kernel.framework.build_module(construct, invocation.dtype, kernel.device, meta_init)

    def _placed(self, buffer: GuardedBuffer, mode: Mode) -> Placement:
        framework, key = self.kernel.framework, tuple(buffer.operands.items())
        written = (*DATA, *CACHES, *SCALE_CACHES)
        reusable = mode == Mode.OVERWRITTEN and buffer.operands.keys().isdisjoint(written)
        kept = self._kept.get(key) if reusable else None
        # A kernel may have reshaped the array that it was given, which leaves the values alone.
        if kept and all(kept.arrays[n].shape == o.shape for n, o in buffer.operands.items()):
            framework.overwrite(kept, buffer)
            return kept
        placement = framework.place(buffer, self.kernel.device)
        if reusable:
            self._kept[key] = placement
        return placement

    def _call(self, invocation: Invocation[int], mode: Mode, arrays: Mapping[str, Array]) -> Any:
        return self.function_for(invocation, mode)(**arrays)

    def _results(
        self, vector: Vector, arrays: Mapping[str, Array], returned: list[Array]
    ) -> tuple[Results, Violation | None]:
        """Adds to `returned` the kernel's own arrays, of which the results are copies."""
        signature, framework = self.kernel.signature, self.kernel.framework
        conditions, trained = vector.case.probe.conditions, vector.trained

        def forward(*data: Array) -> list[Any]:
            given = {**arrays, **dict(zip(trained, data, strict=True))}
            result = self._call(vector.invocation, conditions.mode, given)
            return vector.invocation.results_in(result, given)

        data = [arrays[name] for name in trained]
        if vector.upstream:
            outputs, pullback = framework.vjp(forward, data, signature.inplace)
        else:
            outputs, pullback = forward(*data), None
        count = len(outputs) - len(signature.caches)
        outputs, caches = outputs[:count], dict(zip(signature.caches, outputs[count:], strict=True))
        if broken := _miscounted(outputs, signature.results):
            return (), broken
        returned += outputs
        if caches:
            return _with_cached(vector, _copies(outputs), caches)
        if between := vector.case.between:
            self._forward_only(vector_of(between))
        results, upstream = _copies(outputs), vector.invocation.upstream()
        if not pullback or [r.shape for r in results] != [u.shape for u in upstream.values()]:
            return results, None
        gradients = pullback(self._upstream(vector), conditions.retained)
        if conditions.retained:
            with suppress(Exception):  # to refuse a second pass is not to get it wrong
                gradients = pullback(self._upstream(vector), False)
        if gradients is None:
            message = "no gradient reaches the data"
            return results, Violation(GRADIENT.id, message, detail=NoGradient())
        returned += gradients
        of_arguments = dict(zip(trained, _copies(gradients), strict=True))
        return (*results, *read_gradients(vector.invocation, of_arguments)), None

    def _forward_only(self, vector: Vector) -> None:
        """A forward pass that records gradients, and whose backward pass never comes."""
        kernel, invocation = self.kernel, vector.invocation
        buffers = fill(invocation.operands(), vector.arguments)
        arrays = _arrays(kernel.framework.place(buffer, kernel.device) for buffer in buffers)
        names = kernel.signature.data

        def forward(*data: Array) -> Any:
            return self._call(invocation, Mode.PLAIN, arrays | dict(zip(names, data, strict=True)))

        kernel.framework.vjp(forward, [arrays[name] for name in names], kernel.signature.inplace)

    def _upstream(self, vector: Vector) -> list[Array]:
        """These are the kernel's to overwrite."""
        kernel, layout = self.kernel, self.kernel.signature.layout
        values = {name: from_canonical(sent, layout) for name, sent in vector.upstream.items()}
        buffers = fill(vector.invocation.upstream(), values)
        arrays = _arrays(kernel.framework.place(buffer, kernel.device) for buffer in buffers)
        return [arrays[name] for name in values]


def _arrays(placements: Iterable[Placement]) -> dict[str, Array]:
    return {name: array for each in placements for name, array in each.arrays.items()}


def _constants(names: Sequence[str], invocation: Invocation[Any]) -> dict[str, Any]:
    return {name: value for name, value in invocation.constants().items() if name in names}


def _miscounted(outputs: Sequence[Any], names: Sequence[str]) -> Violation | None:
    if len(outputs) == len(names) and all(hasattr(output, "__array__") for output in outputs):
        return None
    kinds = ", ".join(type(output).__name__ for output in outputs)
    wanted = f"a tensor for {' and '.join(names)}" if names else "no result"
    return Violation(RESULT.id, f"expected {wanted}, and got: {kinds}")


def _overwritten(earlier: Sequence[Array], held: Results) -> Violation | None:
    if all(map(same_bits, map(frameworks.to_numpy, earlier), held)):
        return None
    message = "this call overwrote a result of the call before"
    return Violation(RESULT_KEPT.id, message, detail=OverwrittenResult())


def _with_cached(
    vector: Vector, results: Results, caches: Mapping[str, Array]
) -> tuple[Results, Violation | None]:
    """The results, and then what the tokens' slots hold. No other slot may have changed."""
    now = {name: frameworks.to_numpy(cache) for name, cache in caches.items()}
    for name, cache in now.items():
        if cache.dtype != (dtype := vector.arguments[name].dtype):
            return (), Violation(RESULT.id, f"{name} comes back as {cache.dtype}, not {dtype}")
    results = (*results, *read_caches(vector.inputs, now))
    for name, cache in now.items():
        if (slot := stray_write(vector.inputs, name, cache)) is not None:
            message = f"the kernel changed slot {slot:,} of {name}, which is no token's"
            return results, Violation(CACHE_KEPT.id, message, detail=StrayWrite(name, slot))
    return results, None


def _copies(outputs: Sequence[Any]) -> Results:
    """A kernel may reuse its output's memory in the next call."""
    return tuple(frameworks.to_numpy(output).copy() for output in outputs)
