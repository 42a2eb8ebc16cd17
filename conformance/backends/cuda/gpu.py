"""Launches on a GPU, through CuPy."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ropespec.conformance.backends.cuda.source import Source
from ropespec.conformance.backends.ptx.geometry import Geometry
from ropespec.conformance.finding import MissingKernel
from ropespec.spec.validation import InputError


def launch(
    source: Source, name: str, geometry: Geometry, arguments: Sequence[object], device: torch.device
) -> None:
    """On torch's current stream, so that it is ordered with the work round it."""
    if not find_spec("cupy"):
        raise InputError(
            "launching CUDA source on a GPU needs CuPy: "
            "pip install cupy-cuda12x, or cupy-cuda13x for CUDA 13"
        )
    import cupy

    pointers = tuple(
        np.uint64(argument.data_ptr()) if isinstance(argument, torch.Tensor) else argument
        for argument in arguments
    )
    with cupy.cuda.Device(device.index), _current_stream(device):
        kernel = _kernel(source, _fingerprint(source), name)
        if geometry.shared_request:
            kernel.max_dynamic_shared_size_bytes = geometry.shared_request
        kernel(geometry.grid, geometry.block, pointers, shared_mem=geometry.shared_bytes)


def _current_stream(device: torch.device) -> Any:
    import cupy

    handle = torch.cuda.current_stream(device).cuda_stream
    if not hasattr(cupy.cuda.Stream, "from_external"):  # before CuPy 14
        return cupy.cuda.ExternalStream(handle)
    # The streams of an older torch do not speak this protocol themselves.
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


def _fingerprint(source: Source) -> str:
    """Of the source and its own headers. CuPy's cache would overlook an edit to a header."""
    folders = [Path(option[2:]) for option in source.joined_options() if option.startswith("-I")]
    digest, files = sha256(), [source.path]
    for path in files:  # which grows
        digest.update(text := path.read_bytes())
        for name in re.findall(rb'#\s*include\s*"([^"\n]+)"', text):
            places = (folder / os.fsdecode(name) for folder in (path.parent, *folders))
            files += [p.resolve() for p in places if p.is_file() and p.resolve() not in files]
    return digest.hexdigest()[:16]


@cache
def _kernel(source: Source, fingerprint: str, name: str) -> Any:
    import cupy

    try:
        return _module(source, fingerprint).get_function(name)
    except cupy.cuda.driver.CUDADriverError:
        if name in source.name_expressions:
            raise
    # Its name is mangled, so the compiler has to be asked for it.
    return _kernel(replace(source, name_expressions=(name,)), fingerprint, name)


@cache
def _module(source: Source, fingerprint: str) -> Any:
    import cupy

    options = tuple(source.joined_options())
    stated = any(option.lstrip("-").startswith("std=") for option in options)
    module = cupy.RawModule(
        code=source.path.read_text(errors="replace"),
        options=(
            f"-I{source.path.parent}",
            f"-DROPESPEC_SOURCE={fingerprint}",
            *(() if stated else ("--std=c++17",)),  # as in emulation. CuPy 13 would take C++11
            *options,
        ),
        name_expressions=source.name_expressions or None,
    )
    try:
        module.compile()
    except cupy.cuda.compiler.CompileException as error:
        lines = str(error).splitlines()
        first = next((line for line in lines if "error" in line), " ".join(lines))
        if "__nv_name_map" in first:  # where NVRTC puts the names that it is asked for
            raise MissingKernel(f"{source.path.name} has no such kernel: {first[:300]}") from error
        raise InputError(f"{source.path.name} does not compile: {first.strip()[:300]}") from error
    return module
