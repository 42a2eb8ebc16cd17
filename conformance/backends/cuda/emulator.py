"""Runs one launch on the CPU."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray

from ropespec.conformance.backends.cuda import abi
from ropespec.conformance.backends.cuda.arguments import packed
from ropespec.conformance.backends.cuda.faults import LaunchContext
from ropespec.conformance.backends.cuda.geometry import Geometry
from ropespec.conformance.backends.cuda.program import Program
from ropespec.conformance.backends.cuda.regions import Area, elements_of
from ropespec.conformance.backends.dry_run import sampled
from ropespec.conformance.finding import Violation

# A block is taken to hang after this many basic blocks. One block may have all the work.
_STEPS = 2**26
_STEPS_PER_ELEMENT = 2**10
# A large case is declined after this many in all, or it would be mistaken for a hang.
_PATIENCE = 2**31
# A block of a sample is cut short after this many.
_SAMPLED_STEPS = 2**18

_LOWEST_ADDRESS = 2**22

# The runtime's state is global.
_running = threading.Lock()


def emulate(
    program: Program,
    name: str,
    geometry: Geometry,
    arguments: Sequence[object],
    known: Mapping[str, torch.Tensor],
    sample: bool = False,
    large: bool = False,
) -> list[Violation]:
    """`known` names tensors for the messages. The launch stops at the first block with a fault.

    A sample runs only a few blocks. A large launch is declined if it would take too long.
    """
    entry = program.kernels[name]
    parameters = entry.parameters[: entry.count]
    values = [np.frombuffer(v, np.uint8).copy() for v in packed(name, parameters, arguments)]
    tensors = _tensor_areas(parameters, arguments, known)
    areas = [*tensors, *program.areas(geometry.shared_bytes)]
    regions = (abi.Region * len(areas))(*(area.region for area in areas))
    elements = sum(argument.numel() for argument in arguments if isinstance(argument, torch.Tensor))
    launch = abi.LaunchSettings(
        entry.kernel,
        (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
        geometry.grid,
        geometry.block,
        regions,
        len(regions),
        program.image,
        end_block=prod(geometry.grid),
        step_limit=_STEPS + _STEPS_PER_ELEMENT * elements,
        patience=_PATIENCE if large else 2**63,
    )
    outcome = _sample(program, launch) if sample else _run(program, launch)
    hidden = _possible_addresses(parameters, values)
    violations = LaunchContext(program, geometry, areas, hidden).violations(outcome)
    static = sum(region.span for region in regions[len(tensors) + 1 :] if region.touched)
    return [*violations, *filter(None, [geometry.shared_violation(static)])]


def _run(program: Program, launch: abi.LaunchSettings) -> abi.Outcome:
    outcome = abi.Outcome()
    with _running:
        if not program.launch(ctypes.byref(launch), ctypes.byref(outcome)):
            raise MemoryError("no memory for the stacks of the emulated threads")
    return outcome


def _sample(program: Program, launch: abi.LaunchSettings) -> abi.Outcome:
    """Of the first sampled block that goes astray. Races are not looked for."""
    for region in launch.regions[: launch.region_count]:
        region.constant = not region.shared
    x, y, _ = launch.grid
    launch.step_limit = _SAMPLED_STEPS
    for i, j, k in sampled(launch.grid):
        launch.first_block = i + x * (j + y * k)
        launch.end_block = launch.first_block + 1
        outcome = _run(program, launch)
        if outcome.fault.kind in (abi.Kind.OVERFLOW, abi.Kind.STRAY):
            return outcome
    return abi.Outcome()


def _possible_addresses(
    parameters: Sequence[abi.Parameter], values: Sequence[NDArray[np.uint8]]
) -> list[int]:
    return [
        int(word)
        for parameter, value in zip(parameters, values, strict=True)
        if not parameter.pointer and parameter.size % 8 == 0
        for word in value.view(np.uint64)
        if word >= _LOWEST_ADDRESS
    ]


def _tensor_areas(
    parameters: Sequence[abi.Parameter],
    arguments: Sequence[object],
    known: Mapping[str, torch.Tensor],
) -> list[Area]:
    names = {tensor.data_ptr(): f" ({name})" for name, tensor in known.items() if tensor.numel()}
    areas, written = [], []
    for number, (parameter, tensor) in enumerate(zip(parameters, arguments, strict=True), 1):
        if isinstance(tensor, torch.Tensor):
            name = f"argument {number}{names.get(tensor.data_ptr(), '')}"
            areas.append(Area(name, elements_of(tensor), tensor))
            if not parameter.constant:
                written.append(areas[-1])
    for area in areas:
        area.region.constant = not any(area.overlaps(other) for other in written)
    return areas
