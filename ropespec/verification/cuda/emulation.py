"""`Emulation`: a declared kernel's launches, as the prover of CUDA sees them."""

import ctypes
import sys
import sysconfig
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.cuda import EMULATED, Watch, nvcc, watching
from ropespec.conformance.backends.cuda.host import loaded
from ropespec.conformance.backends.cuda.host.call import HostCall
from ropespec.conformance.backends.cuda.host.cards import SMALL, Rota
from ropespec.conformance.backends.ptx import Geometry, LaunchError, PtxModule, TensorView, execute
from ropespec.conformance.backends.ptx.launch import Instrument
from ropespec.conformance.backends.stand_ins import H100, CudaProperties
from ropespec.conformance.finding import Unsupported, Violation
from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.cuda.host import Launches
from ropespec.proofs.kernels.cuda.words import is_plain
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.storage.memory import BOUNDS, GRID, OVERFLOW, RACE
from ropespec.verification.cuda.memory import ShadowMemory
from ropespec.verification.cuda.steps import shadowed
from ropespec.verification.invocations import cuda_invocations
from ropespec.verification.replay import ReplayHarness
from ropespec.verification.served import Served

_CARDS = {"an H100": H100, f"a card with {SMALL.multi_processor_count} SMs": SMALL}
_OBLIGATIONS = {GRID.id: "grid", BOUNDS.id: "bounds", OVERFLOW.id: "bounds", RACE.id: "disjoint"}


@dataclass(frozen=True)
class Emulation:
    harness: ReplayHarness

    @property
    def cards(self) -> Sequence[str]:
        return list(_CARDS)

    @property
    def compiler(self) -> str:
        return f"nvcc {nvcc.version()}"

    @property
    def operators(self) -> Container[str]:
        return loaded.operators

    @property
    def modules(self) -> Sequence[str]:
        return sorted(loaded.modules)

    def launches(self) -> bool | None:
        if "ropespec.cuda" not in sys.modules:
            return False
        # A launcher may keep what it is first told.
        with patch.object(Rota, "card_for", return_value=H100):
            findings = map(self.harness.real_call, self.invocations(stand_ins=False))
            served = next((each for each in findings if each.status != "unsupported"), None)
        return served.ran_on == EMULATED if served and served.ran_on else None

    def invocations(self, stand_ins: bool) -> Sequence[Invocation[int]]:
        kernel, model = self.harness.kernel, self.harness.model
        served = Served.as_shown(kernel, model) if stand_ins else Served.as_declared(kernel)
        return cuda_invocations(served, model)

    @contextmanager
    def following(
        self, invocation: Invocation[int], tensors: Mapping[str, Any], launches: Launches
    ) -> Iterator[None]:
        trace = Trace(self.harness.case_of(invocation), tensors, "cpu")
        host = HostCall(cast("CudaProperties", _Card(launches)))
        with watching(Watch(trace, [], host=host, follower=Shadowing(launches))) as violations:
            try:
                yield
            finally:
                launches.faults += map(_fault, violations)


@cache
def _own_files(module: PtxModule) -> list[str]:
    """Not those of torch, of Python or of ropespec, for which their versions stand."""
    packages = (Path(each.__file__ or "").parent for each in (sys.modules["torch"], nvcc))
    foreign = [folder.resolve() for folder in (*packages, Path(sysconfig.get_path("include")))]
    files = (file.resolve() for file in module.sources)
    written = (file for file in files if file.parent.parent != nvcc.cache_folder().resolve())
    return [str(file) for file in written if not any(map(file.is_relative_to, foreign))]


def _fault(violation: Violation) -> tuple[str, str]:
    return _OBLIGATIONS[violation.clause], violation.message


@dataclass(frozen=True)
class _Card:
    """Notes whether the launcher could tell it from the others."""

    launches: Launches

    def __getattr__(self, name: str) -> Any:
        self.launches.asked_of_card |= len({getattr(each, name) for each in _CARDS.values()}) > 1
        return getattr(_CARDS[self.launches.card], name)


@dataclass(frozen=True)
class Shadowing:
    """Executes each launch for all inputs."""

    launches: Launches

    def execute(
        self,
        module: PtxModule,
        name: str,
        geometry: Geometry,
        parameters: Sequence[bytes],
        buffers: Sequence[TensorView],
    ) -> list[Violation]:
        launches = self.launches
        launches.count += 1
        launches.sources.update(_own_files(module))
        memories: list[ShadowMemory] = []

        def new_memory(*arguments: Any) -> ShadowMemory:
            memories.append(ShadowMemory(launches.device, *arguments))
            return memories[-1]

        instrument = Instrument(new_memory, shadowed)
        with launches.isolation.aside(), launches.device.launching():
            try:
                found = execute(module, name, geometry, parameters, buffers, instrument=instrument)
            except Unsupported as reason:  # which is not the kernel's own declining
                raise NotUnderstood(str(reason)) from None
            except LaunchError as error:
                launches.faults.append(("result", str(error)))
                raise
            launches.faults += map(_fault, found)
            if launches.device.mappings.vary and not found:
                accesses = memories[0].footprint(module.kernel(name), launches.count)
                launches.device.footprint.add_launch(list(accesses))
        return []

    def copy(self, to: int, source: int | bytes, count: int) -> None:
        device = self.launches.device
        with self.launches.isolation.aside(), device.launching():
            for own in filter(None, (device.at(n) for n in (to, source) if isinstance(n, int))):
                device.mappings.require_unsteered(own.memory)
                if device.footprint.accesses or device.footprint.holds_slots(own.number):
                    device.footprint.by_host.add(own.number)
            if isinstance(source, int) and (origin := device.at(source)):
                word = tuple(origin.content[source - origin.address :][:count])
            else:
                word = tuple(
                    source if isinstance(source, bytes) else ctypes.string_at(source, count)
                )
            if target := device.at(to):
                target.write(to - target.address, word, "a cudaMemcpy or cudaMemset")
            elif not is_plain(word):
                raise NotUnderstood("cudaMemcpy takes the inputs to memory that is not a tensor's")
            ctypes.memmove(to, source, count)
