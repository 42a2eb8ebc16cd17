"""Verifies one declared kernel."""

from dataclasses import replace

from ropespec.conformance.kernel import Kernel, redeclared
from ropespec.conformance.runner.options import RunOptions
from ropespec.proofs.kernels.prove import not_attempted, prove_kernel
from ropespec.proofs.kernels.report import Verification
from ropespec.proofs.kernels.sizes import size_names
from ropespec.spec.validation import InputError
from ropespec.verification.invocations import invocations_for
from ropespec.verification.replay import ReplayHarness
from ropespec.version import __version__

_CACHE_ROWS = 2**24


def verify_kernel(kernel: Kernel, options: RunOptions | None = None) -> Verification:
    """Of the options, it reads the model and the limits."""
    options = options or RunOptions()
    kernel = redeclared(kernel, options.declarations)
    if kernel.framework.name != "torch":
        proof = not_attempted(f"only torch code can be traced, and this is {kernel.framework.name}")
    elif not kernel.signature.scope.given_table:
        proof = not_attempted(
            "only the apply scope can be proved, and this kernel's is "
            f"{kernel.signature.scope.name}: declare the part that is handed its table"
        )
    else:
        model = options.read_model() or kernel.model
        try:
            at_shapes, for_all_sizes = invocations_for(kernel, model)
        except InputError as error:
            raise InputError(f"kernel {kernel.name}: {error}") from None
        harness = ReplayHarness(replace(kernel, device="cpu"))
        proof = prove_kernel(harness, at_shapes, for_all_sizes, _limits(kernel))
    command = f"ropespec verify {kernel.command}{options.flags}"
    return Verification(kernel.name, command, __version__, proof)


def _limits(kernel: Kernel) -> dict[str, int]:
    capabilities, sizes = kernel.capabilities, size_names(kernel.signature)
    limits = {"tokens": capabilities.max_tokens}
    if capabilities.max_batch and "B" in sizes:
        limits["sequences"] = capabilities.max_batch
    if "P" in sizes:
        limits["cache rows"] = capabilities.max_position or _CACHE_ROWS
    return limits
