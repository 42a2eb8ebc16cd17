"""Proves declared kernels in this process. The command line keeps a `Prover` in a worker."""

from collections.abc import Sequence
from dataclasses import replace

from ropespec.conformance.kernel import Kernel, redeclared
from ropespec.conformance.runner.options import RunOptions
from ropespec.proofs.kernels.prove import prove_kernel
from ropespec.proofs.kernels.results import KernelLabel, Proof, not_attempted
from ropespec.proofs.kernels.sizes import size_names
from ropespec.spec.validation import InputError
from ropespec.verification.cuda.emulation import Emulation
from ropespec.verification.invocations import invocations_for
from ropespec.verification.replay import MAX_POSITION, ReplayHarness
from ropespec.verification.served import Served


class Prover:
    """Of the options, it reads the model and the limits."""

    def __init__(self, kernels: Sequence[Kernel], options: RunOptions) -> None:
        self._kernels = [redeclared(kernel, options.declarations) for kernel in kernels]
        self._flags, self._model = options.flags, options.read_model()

    def labels(self) -> list[KernelLabel]:
        return [
            KernelLabel(
                kernel.name,
                f"ropespec verify {kernel.command}{self._flags}",
                kernel.capabilities.declared_limits,
                "cpu" if kernel.framework.lacks(kernel.device) else None,
            )
            for kernel in self._kernels
        ]

    def prove(self, number: int) -> Proof:
        kernel = self._kernels[number]
        framework, scope = kernel.framework.name, kernel.signature.scope
        if framework != "torch":
            return not_attempted(f"only torch code can be traced, and this is {framework}")
        if stages := kernel.signature.stages:
            fused = " or ".join(stage.name for stage in stages)
            return not_attempted(f"a kernel with {fused} cannot be proved: `check` tests it")
        if not scope.returns_rotated or kernel.signature.takes("old_positions"):
            return not_attempted(
                f"only the apply and rotate scopes can be proved, and this kernel's is "
                f"{scope.name}: declare the part that rotates"
            )
        if kernel.signature.full_table or kernel.signature.takes("grid"):
            return not_attempted('a kernel with a grid, or with table="full", cannot be proved yet')
        model = self._model or kernel.model
        try:
            at_shapes, for_all_sizes = invocations_for(Served.as_declared(kernel), model)
        except InputError as error:
            raise InputError(f"kernel {kernel.name}: {error}") from None
        device = kernel.device.partition(":")[0] if "device" in kernel.stated else None
        harness = ReplayHarness(replace(kernel, device="cpu"), model, device)
        return prove_kernel(harness, at_shapes, for_all_sizes, _limits(kernel), Emulation(harness))


def _limits(kernel: Kernel) -> dict[str, int]:
    capabilities, sizes = kernel.capabilities, size_names(kernel.signature)
    limits = {"tokens": capabilities.max_tokens}
    if capabilities.max_batch and "B" in sizes:
        limits["sequences"] = capabilities.max_batch
    if "P" in sizes:
        limits["cache rows"] = capabilities.max_position or MAX_POSITION
    return limits
