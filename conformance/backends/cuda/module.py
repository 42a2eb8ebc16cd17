"""What `ropespec.cuda.load` returns: shaped like CuPy's RawModule and RawKernel."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import TypeVar, cast

import torch

from ropespec.conformance.backends.cuda import EMULATED, Watch, current_watch, gpu
from ropespec.conformance.backends.cuda.arguments import packed
from ropespec.conformance.backends.cuda.program import Program, program_for
from ropespec.conformance.backends.cuda.source import Source
from ropespec.conformance.backends.dry_run import sized
from ropespec.conformance.backends.ptx import Geometry, LaunchError, TensorView, execute
from ropespec.conformance.finding import Violation
from ropespec.spec.storage.memory import GRID
from ropespec.spec.validation import InputError

Called = TypeVar("Called", bound=Callable[..., object])


@dataclass(frozen=True)
class Module:
    source: Source

    def __post_init__(self) -> None:
        if not torch.cuda.is_available():
            program_for(self.source)  # so that source that does not compile is refused now

    def get_function(self, name: str) -> "Function":
        """An extern "C" kernel, or any other by an expression such as `rope<float>`."""
        if not isinstance(name, str):
            raise InputError(f"a kernel's name must be a string, not {type(name).__name__}")
        function = Function(self.source, name)
        if not torch.cuda.is_available():
            untraced(function.program)()
        return function


class Function:
    def __init__(self, source: Source, name: str) -> None:
        self.name = name
        # As in CuPy, raise it to have more than 48 KiB.
        self.max_dynamic_shared_size_bytes = 0
        self._source = source
        self._program: Program | None = None

    def __call__(
        self,
        grid: Sequence[int],
        block: Sequence[int],
        args: Sequence[object],
        *,
        shared_mem: int = 0,
    ) -> None:
        """Runs where the tensors are: on their GPU, or emulated if they are on the CPU."""
        untraced(self._launch)(grid, block, args, shared_mem)

    def program(self) -> Program:
        """The build for emulation."""
        if self._program is None:
            self._program = program_for(self._source)
        if self.name not in self._program.kernels:
            self._program = program_for(replace(self._source, name_expressions=(self.name,)))
        return self._program

    def _launch(self, grid: object, block: object, args: Sequence[object], shared: object) -> None:
        if not isinstance(args, tuple | list):
            raise InputError(f"a kernel's arguments must be a tuple, not {type(args).__name__}")
        geometry = Geometry.of(grid, block, shared, self.max_dynamic_shared_size_bytes)
        device, watch = _device_of(args), current_watch()
        if watch and device.type == "cpu":
            watch.trace.ran_on = EMULATED
        elif watch:
            watch.trace.interpretable = True
        if not prod(geometry.grid):
            return
        violations: list[Violation] = []
        if refusal := geometry.violation():
            violations = [refusal]
        elif device.type == "cuda":
            gpu.launch(self._source, self.name, geometry, args, device)
        else:
            with torch._C.DisableTorchFunction():
                violations = self._emulate(geometry, args, watch)
        violations = [_placed(violation) for violation in violations]
        if watch:
            watch.violations.extend(sized(each, watch.trace.case) for each in violations)
        elif violations:
            raise LaunchError(violations[0].message)

    def _emulate(
        self, geometry: Geometry, args: Sequence[object], watch: Watch | None
    ) -> list[Violation]:
        program = self.program()
        kernel = program.kernels[self.name]
        values = packed(self.name, kernel.parameters, args)
        known = watch.trace.arguments if watch else {}
        names = {tensor.data_ptr(): f" ({name})" for name, tensor in known.items()}
        buffers = [
            TensorView.of(f"argument {number}{names.get(tensor.data_ptr(), '')}", tensor)
            for number, tensor in enumerate(args, 1)
            if isinstance(tensor, torch.Tensor)
        ]
        if watch and watch.follower:
            return watch.follower.execute(program.module, kernel.entry, geometry, values, buffers)
        sample = watch.sample_for(each.address for each in buffers) if watch else None
        return execute(program.module, kernel.entry, geometry, values, buffers, sample)


def untraced(function: Called) -> Called:
    """Hidden from torch.compile. As a decorator, `disable` would import the whole compiler."""
    if not torch.compiler.is_compiling():
        return function
    return cast("Called", torch.compiler.disable(function))  # type: ignore[no-untyped-call]


def _device_of(arguments: Sequence[object]) -> torch.device:
    devices = {argument.device for argument in arguments if isinstance(argument, torch.Tensor)}
    if not devices and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    device = min(devices, key=str, default=torch.device("cpu"))
    if len(devices) > 1 or device.type not in ("cpu", "cuda"):
        places = " and ".join(sorted(map(str, devices)))
        raise InputError(f"tensors must all be on one GPU or on the CPU, not on {places}")
    return device


def _placed(violation: Violation) -> Violation:
    """A launch that is past a limit is the fault of the Python line that made it."""
    if violation.clause != GRID.id:
        return violation
    frame = next(f for f in reversed(traceback.extract_stack()) if f.filename != __file__)
    place = f"{Path(frame.filename).name}, line {frame.lineno}"
    return replace(violation, message=f"{place}: {violation.message}")
