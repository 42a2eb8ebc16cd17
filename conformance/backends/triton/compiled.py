"""Runs one launch of a Triton kernel from the PTX that Triton compiles for an H100."""

import re
import struct
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch.utils._pytree import tree_leaves
from triton.compiler.errors import CompilationError
from triton.runtime.errors import PTXASError
from triton.runtime.jit import JITFunction, TensorWrapper

from ropespec.conformance.backends import ptx
from ropespec.conformance.backends.launch_sample import LaunchSample
from ropespec.conformance.backends.patching import replaced
from ropespec.conformance.backends.ptx.geometry import SHARED_BYTES
from ropespec.conformance.backends.ptx.lanes import WARP
from ropespec.conformance.backends.triton.launch import bind, grid_of, unpatched
from ropespec.conformance.finding import Unavailable, Violation
from ropespec.conformance.tracebacks import describe
from ropespec.oracle.rounding import numpy_dtype

_FLOATS = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}

# Each kernel's builds for the stand-in card, apart from any that it has for a real one.
_builds: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_modules: WeakKeyDictionary[Any, ptx.PtxModule] = WeakKeyDictionary()


def launch(
    run: Any,
    kernel: Any,
    grid: Any,
    positional: tuple[Any, ...],
    keywords: Mapping[str, Any],
    sample: LaunchSample | None,
) -> Violation | None:
    """`run` is Triton's own. It raises for a kernel that does not compile, as it would on a GPU."""
    ready = prepared(run, kernel, grid, positional, keywords)
    return next(iter(ptx.execute(*ready, sample, lockstep=True)), None) if ready else None


def prepared(
    run: Any, kernel: Any, grid: Any, positional: tuple[Any, ...], keywords: Mapping[str, Any]
) -> tuple[ptx.PtxModule, str, ptx.Geometry, list[bytes], list[ptx.TensorView]] | None:
    """What the executor takes, unless the grid is empty."""
    passed_dtypes = (
        getattr(each, "dtype", "") for each in tree_leaves((positional, dict(keywords)))
    )
    if any(str(dtype).endswith("fnuz") for dtype in passed_dtypes):
        raise Unavailable("Triton compiles the fnuz formats for AMD's cards alone")
    built = _compiled(run, kernel, grid, positional, keywords)
    if built not in _modules:
        files = dict.fromkeys(re.findall(r'loc\("([^"]+)":\d', built.asm["ttir"]))
        own = [Path(file) for file in files if "triton/language" not in file]
        _modules[built] = ptx.PtxModule(built.asm["ptx"], own)
    module, metadata, arguments = (
        _modules[built],
        built.metadata,
        bind(kernel, positional, keywords),
    )
    if metadata.num_ctas > 1 or metadata.global_scratch_size:
        raise Unavailable("a Triton kernel with clusters, or with tensor maps, cannot be emulated")
    if not all(sizes := grid_of(grid, arguments)):
        return None
    passed = [
        each
        for name, type in built.src.signature.items()
        for each in _flattened(name, type, arguments[name])
    ]
    buffers = [
        ptx.TensorView.of(name, _tensor(value)) for name, type, value in passed if type[0] == "*"
    ]
    values = [_bytes(type, value) for _, type, value in passed]
    # The last parameters point to scratch memory, which such a kernel does not use.
    widths = module.kernel(metadata.name).parameter_sizes
    values += [bytes(8)] * (len(widths) - len(values))
    block = (WARP * metadata.num_warps, 1, 1)
    geometry = ptx.Geometry(sizes, block, metadata.shared, SHARED_BYTES)
    parameters = [value[:width] for value, width in zip(values, widths, strict=True)]
    return module, metadata.name, geometry, parameters, buffers


def _compiled(
    run: Any, kernel: Any, grid: Any, positional: tuple[Any, ...], keywords: Mapping[str, Any]
) -> Any:
    if not isinstance(kernel, JITFunction):
        raise Unavailable("Triton compiles nothing while TRITON_INTERPRET is set")
    builds = _builds.setdefault(kernel, defaultdict(kernel.create_binder))
    try:
        quietly = warnings.catch_warnings(action="ignore")  # of a build that nobody asked for
        with replaced(kernel, "device_caches", builds), unpatched(), quietly:
            return run(kernel, *positional, grid=grid, warmup=True, **keywords)
    except (CompilationError, PTXASError):
        raise
    except Exception as error:  # which may be this installation's fault
        raise Unavailable(f"Triton cannot compile for an H100 here: {describe(error)}") from error


def _flattened(name: str, type: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
    """The name, the type and the value of each part of an argument that is not a constant."""
    if isinstance(type, tuple):
        for index, parts in enumerate(zip(type, value, strict=True)):
            yield from _flattened(f"{name}[{index}]", *parts)
    elif type.startswith("tensordesc"):
        raise Unavailable("a compiled Triton kernel's tensor descriptors cannot be emulated")
    elif type != "constexpr":
        yield name, type, value


def _tensor(value: Any) -> Any:
    return value.base if isinstance(value, TensorWrapper) else value


def _bytes(type: str, value: Any) -> bytes:
    if type in _FLOATS:
        return np.array(value, numpy_dtype(_FLOATS[type])).tobytes()
    return struct.pack("<Q", (value.data_ptr() if type[0] == "*" else int(value)) % 2**64)
