"""Launches through CuPy. This has been run against a stand-in, and never on a GPU."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from ropespec.conformance.backends.cuda.geometry import Geometry
from ropespec.conformance.backends.cuda.source import Source
from ropespec.spec.validation import InputError

DEFAULT_SHARED_BYTES = 48 * 1024


def launch(
    source: Source, name: str, geometry: Geometry, arguments: Sequence[object], device: torch.device
) -> None:
    """On torch's current stream, so that it is ordered with the work round it."""
    if not find_spec("cupy"):
        raise InputError("launching CUDA source on a GPU needs CuPy, which is not installed")
    import cupy

    pointers = tuple(
        np.uint64(argument.data_ptr()) if isinstance(argument, torch.Tensor) else argument
        for argument in arguments
    )
    stream = torch.cuda.current_stream(device).cuda_stream
    with cupy.cuda.Device(device.index), cupy.cuda.ExternalStream(stream):
        kernel = _kernel(source, source.path.read_text(errors="replace"), name)
        if geometry.shared_limit > DEFAULT_SHARED_BYTES:
            kernel.max_dynamic_shared_size_bytes = geometry.shared_bytes
        kernel(geometry.grid, geometry.block, pointers, shared_mem=geometry.shared_bytes)


@cache
def _kernel(source: Source, code: str, name: str) -> Any:
    import cupy

    try:
        return _module(source, code).get_function(name)
    except cupy.cuda.driver.CUDADriverError:
        if name in source.name_expressions:
            raise
    # Its name is mangled, so the compiler has to be asked for it.
    return _kernel(replace(source, name_expressions=(name,)), code, name)


@cache
def _module(source: Source, code: str) -> Any:
    import cupy

    module = cupy.RawModule(
        code=code,
        options=(f"-I{source.path.parent}", *source.options),
        name_expressions=source.name_expressions or None,
    )
    try:
        module.compile()
    except cupy.cuda.compiler.CompileException as error:
        lines = str(error).splitlines()
        first = next((line for line in lines if "error" in line), " ".join(lines))
        raise InputError(f"{source.path.name} does not compile: {first.strip()[:300]}") from error
    return module
