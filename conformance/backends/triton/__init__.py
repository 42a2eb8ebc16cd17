"""Triton kernels: run as they are on a GPU, and interpreted, with every access checked, without."""

import sys
from contextlib import AbstractContextManager, nullcontext

from ropespec.conformance.backends.base import Backend, Trace
from ropespec.conformance.backends.patching import once_imported
from ropespec.oracle.cases.conditions import Mode


class TritonBackend(Backend):
    """Triton is touched only during a call, and only once the user's own code has imported it."""

    def watch(self, trace: Trace) -> AbstractContextManager[object]:
        from ropespec.conformance.backends.triton.routing import routed

        if trace.case.probe.conditions.mode == Mode.COMPILED and "triton" not in sys.modules:
            return nullcontext()  # torch is about to import it, for its own use
        return once_imported("triton", lambda: routed(trace))
