"""Calls a kernel with one vector's inputs, in the manner that its case asks for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from numpy.typing import NDArray

from ropespec.conformance import backends
from ropespec.conformance.buffers import Buffer, lay_out
from ropespec.conformance.finding import Violation
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.tensors import is_torch, to_numpy, to_torch
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.vector import Vector
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import GRADIENT, RESULT


@dataclass(frozen=True)
class Outcome:
    """`results` follows the vector's outputs and then its gradients, unless a rule was broken."""

    results: tuple[NDArray[Any], ...]
    violations: tuple[Violation, ...]
    ran_on: str
    limits: tuple[str, ...] = ()


@dataclass
class Caller:
    """Serves one case. An instance of a class is kept through a sequence of calls."""

    kernel: Kernel
    _instances: dict[tuple[Rope, str], Any] = field(default_factory=dict)
    _buffers: dict[str, Buffer] = field(default_factory=dict)

    @torch.inference_mode(False)  # which turns gradients on, whatever the user's tests have set
    def __call__(self, vector: Vector) -> Outcome:
        """Whatever the kernel raises is passed on."""
        kernel, case = self.kernel, vector.case
        manner = case.probe.manner
        kept = self._buffers if manner.mode == "overwritten" else None
        buffers = lay_out(vector.inputs, case.call.layout, manner.memory, kernel.device, kept)
        tensors = {name: view for buffer in buffers for name, view in buffer.views.items()}

        def call(others: Mapping[str, torch.Tensor]) -> Any:
            return self.function_for(case)(**arguments_for(kernel.parameters, case, dict(others)))

        trace = backends.Trace(case, tensors, backends.device_name(kernel.device), call=call)
        with backends.watching(trace), _poisoned_allocations():
            results, broken = self._results(vector, tensors)
        writable = case.call.data if kernel.inplace else ()
        damage = [buffer.damage(writable) for buffer in buffers]
        violations = [*trace.violations, broken, *damage]
        return Outcome(results, tuple(filter(None, violations)), trace.ran_on, tuple(trace.limits))

    def _results(
        self, vector: Vector, tensors: dict[str, torch.Tensor]
    ) -> tuple[tuple[NDArray[Any], ...], Violation | None]:
        kernel, case = self.kernel, vector.case
        function = self.function_for(case)
        leaves = []
        if vector.upstream:
            leaves = [tensors[name].detach().requires_grad_() for name in case.call.data]
            # Autograd forbids overwriting a leaf, and a model would pass an activation anyway.
            data = [leaf.clone() if kernel.inplace else leaf for leaf in leaves]
            tensors = tensors | dict(zip(case.call.data, data, strict=True))
        with _mode(case, kernel.device):
            returned = function(**arguments_for(kernel.parameters, case, tensors))
        if returned is None and kernel.inplace and case.call.scope != "attention":
            returned = [tensors[name] for name in case.call.data]
        outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
        if broken := _miscounted(outputs, vector):
            return (), broken
        results = _copies(outputs)
        if not leaves or [r.shape for r in results] != [u.shape for u in vector.upstream]:
            return results, None
        gradients = _gradients(outputs, leaves, vector)
        if gradients is None:
            return results, Violation(GRADIENT.id, "no gradient reaches the data")
        return results + _copies(gradients), None

    def function_for(self, case: Case) -> Callable[..., Any]:
        kernel, mode = self.kernel, case.probe.manner.mode
        function = kernel.function
        if kernel.constructor is not None:
            # A model casts a module once: narrowing its buffers cannot be undone.
            key = case.rope, case.dtype if kernel.claims.module else ""
            if key not in self._instances:
                self._instances[key] = self._built(case)
            function = self._instances[key]
        if mode == "compiled":
            torch.compiler.reset()  # else it falls back to eager once it has seen enough shapes
            return torch.compile(function)
        return function

    def _built(self, case: Case) -> Any:
        kernel = self.kernel
        arguments = arguments_for(kernel.constructor or (), case, {})
        meta = case.probe.manner.mode == "meta"
        with torch.device("meta") if meta else nullcontext():
            instance = kernel.function(**arguments)
        if not kernel.claims.module:
            return getattr(instance, "forward", instance)
        if meta:
            getattr(instance.to_empty(device=kernel.device), str(kernel.claims.meta_init))()
        return instance.to(kernel.device).to(getattr(torch, case.dtype))


def arguments_for(
    names: Sequence[str], case: Case, tensors: dict[str, torch.Tensor]
) -> dict[str, Any]:
    available = {**tensors, "rope": case.rope, "config": case.rope.to_config()}
    available |= {"heads": case.probe.heads, "kv_heads": case.probe.kv_heads}
    return {name: available[name] for name in names}


def _miscounted(outputs: list[Any], vector: Vector) -> Violation | None:
    names = [output.name for output in vector.outputs]
    tensors = all(is_torch(output) or hasattr(output, "__array__") for output in outputs)
    if tensors and len(outputs) == len(names):
        return None
    kinds = ", ".join(type(output).__name__ for output in outputs)
    return Violation(RESULT.id, f"expected a tensor for {' and '.join(names)}, and got: {kinds}")


def _copies(outputs: Sequence[Any]) -> tuple[NDArray[Any], ...]:
    """A kernel may reuse its output's memory in the next call."""
    return tuple(to_numpy(output).copy() for output in outputs)


def _gradients(
    outputs: list[Any], leaves: list[torch.Tensor], vector: Vector
) -> Sequence[torch.Tensor] | None:
    if not all(getattr(output, "requires_grad", False) for output in outputs):
        return None
    if vector.case.probe.manner.gradient == "broadcast":  # one element, as a sum sends back
        upstream = [output.new_ones(()).expand_as(output) for output in outputs]
    else:
        pairs = zip(vector.upstream, outputs, strict=True)
        upstream = [to_torch(values).to(output, copy=True) for values, output in pairs]
    gradients = torch.autograd.grad(outputs, leaves, upstream, allow_unused=True)
    return None if any(gradient is None for gradient in gradients) else gradients


@contextmanager
def _mode(case: Case, device: torch.device) -> Iterator[None]:
    mode = case.probe.manner.mode
    with ExitStack() as stack:
        if mode == "autocast":
            stack.enter_context(torch.autocast(device.type, torch.bfloat16))
        elif mode == "inference":
            stack.enter_context(torch.inference_mode())
        elif mode == "tf32":
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high")
        yield


@contextmanager
def _poisoned_allocations() -> Iterator[None]:
    """Makes `torch.empty` give NaN. Recycled memory often still holds the last right answer.

    torch does that in its deterministic mode. The public switch imports the whole compiler,
    which takes longer than the suite does.
    """
    was = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was, warn_only=warn_only)
