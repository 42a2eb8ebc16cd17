"""`TritonEmulation`: has the prover of CUDA follow the PTX that Triton compiles for an H100."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from ropespec.conformance.backends.triton.shims import imitating_cuda
from ropespec.conformance.finding import Unsupported
from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.cuda.host import Launches
from ropespec.spec.call.invocation import Invocation
from ropespec.verification.cuda.emulation import Emulation, Shadowing


@dataclass(frozen=True)
class TritonEmulation(Emulation):
    def launches(self) -> bool:
        return True

    @contextmanager
    def following(
        self, invocation: Invocation[int], tensors: Mapping[str, Any], launches: Launches
    ) -> Iterator[None]:
        from triton.runtime.autotuner import Autotuner
        from triton.runtime.interpreter import InterpretedFunction
        from triton.runtime.jit import JITFunction

        from ropespec.conformance.backends.triton.compiled import prepared
        from ropespec.conformance.backends.triton.launch import bind, grid_of

        isolation, tritons_own = launches.isolation, JITFunction.run

        def run(kernel: Any, *positional: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
            if warmup or kernel.pre_run_hooks:
                isolation.refuse("a Triton kernel with hooks, or one that is warmed up")
            sizes = grid_of(grid, bind(kernel, positional, keywords))  # which may run user code
            with isolation.aside(), imitating_cuda():
                try:
                    launch = prepared(tritons_own, kernel, sizes, positional, keywords)
                except Unsupported as reason:  # which is not the kernel's own declining
                    raise NotUnderstood(str(reason)) from None
            if launch:
                Shadowing(launches).execute(*launch)

        def refuse(*_: Any, **__: Any) -> None:
            isolation.refuse("a fused Triton kernel that is autotuned, or interpreted")

        with (
            super().following(invocation, tensors, launches),
            patch.object(JITFunction, "run", run),
            patch.object(InterpretedFunction, "run", refuse),
            patch.object(Autotuner, "run", refuse),
        ):
            yield
