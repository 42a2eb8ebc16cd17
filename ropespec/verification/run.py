"""Verifies one declared kernel."""

import shlex
from dataclasses import replace

from ropespec.conformance.kernel import Kernel
from ropespec.proofs.kernels.prove import LIMITS, not_attempted, prove_kernel
from ropespec.proofs.kernels.report import Verification
from ropespec.spec.validation import InputError
from ropespec.verification.invocations import invocations_for
from ropespec.verification.replay import ReplayHarness
from ropespec.version import __version__


def verify_kernel(
    kernel: Kernel, model: str | None = None, max_tokens: int = LIMITS["tokens"]
) -> Verification:
    command = f"ropespec verify {kernel.command}"
    command += f" --model {shlex.quote(model)}" if model else ""
    command += f" --max-tokens {max_tokens}" * (max_tokens != LIMITS["tokens"])
    if kernel.framework.name != "torch":
        proof = not_attempted(f"only torch code can be traced, and this is {kernel.framework.name}")
    elif not kernel.signature.scope.given_table:
        proof = not_attempted(
            "only the apply scope can be proved, and this kernel's is "
            f"{kernel.signature.scope.name}: declare the part that is handed its table"
        )
    else:
        try:
            at_shapes, for_all_sizes = invocations_for(kernel, model)
        except InputError as error:
            raise InputError(f"kernel {kernel.name}: {error}") from None
        harness = ReplayHarness(replace(kernel, device="cpu"))
        proof = prove_kernel(harness, at_shapes, for_all_sizes, LIMITS | {"tokens": max_tokens})
    return Verification(kernel.name, command, __version__, proof)
