"""Verifies one declared kernel."""

import shlex
from dataclasses import replace

import torch

from ropespec import __version__
from ropespec.conformance.kernel import Kernel
from ropespec.proofs.kernels.prove import LIMITS, not_attempted, prove_kernel
from ropespec.proofs.kernels.report import Verification
from ropespec.spec.validation import InputError
from ropespec.verification.instances import instances_for
from ropespec.verification.subject import Declared


def verify_kernel(
    kernel: Kernel, model: str | None = None, max_tokens: int = LIMITS["tokens"]
) -> Verification:
    command = f"ropespec verify {kernel.command}"
    command += f" --model {shlex.quote(model)}" if model else ""
    command += f" --max-tokens {max_tokens}" * (max_tokens != LIMITS["tokens"])
    if kernel.call.scope != "apply":
        proof = not_attempted(
            f"only the apply scope can be proved, and this kernel's is {kernel.call.scope}: "
            "declare the part that is handed its table"
        )
    else:
        try:
            at_shapes, for_all_sizes = instances_for(kernel, model)
        except InputError as error:
            raise InputError(f"kernel {kernel.name}: {error}") from None
        subject = Declared(replace(kernel, device=torch.device("cpu")))
        proof = prove_kernel(subject, at_shapes, for_all_sizes, LIMITS | {"tokens": max_tokens})
    return Verification(kernel.name, command, __version__, proof)
