"""`HostCall`: the state of the stand-in runtime, which each call in a check has afresh."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ropespec.conformance.tracebacks import describe

if TYPE_CHECKING:  # a NumPy kernel's run never loads torch
    from ropespec.conformance.backends.stand_ins import CudaProperties


class CudaError(RuntimeError):
    """The runtime returned an error, as CUDA's would, and the kernel then raised."""


@dataclass
class HostCall:
    card: "CudaProperties | None" = None  # is chosen when it is first asked about
    last_error: int = 0  # for cudaGetLastError
    refusal: str = ""  # why the runtime first returned an error
    failures: list[BaseException] = field(default_factory=list)  # ours, thrown into C++

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Gives errors their own types, or any that speaks of CUDA would mean a missing GPU."""
        try:
            yield
        except Exception as error:
            if self.refusal:
                raise CudaError(f"{self.refusal}, and then: {describe(error)}") from error
            raise
        finally:
            if self.failures:
                raise self.failures[0]
