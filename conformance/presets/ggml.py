"""ggml's operators `ggml_rope_ext` and `ggml_rope_multi`, run on its CPU backend through ctypes.

The function must come from a library that has that backend too, such as libggml-cpu.so.
"""

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.finding import Unsupported
from ropespec.conformance.frameworks.base import Array
from ropespec.conformance.kernel import kernel
from ropespec.oracle.angles import spectrum
from ropespec.spec.axes import Axial, MRope
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.base import Unscaled
from ropespec.spec.scalings.linear import Linear
from ropespec.spec.scalings.yarn import Yarn
from ropespec.spec.validation import InputError

# The values of ggml.h's `ggml_type` and GGML_ROPE_TYPE_*.
TYPES = {"float32": 0, "float16": 1, "int32": 26, "int64": 27, "bfloat16": 30}
_MODES = {"interleaved": 0, "half": 2}
_MROPE, _VISION, _IMROPE = 8, 24, 40
_THREADS = 2  # so that the rows are shared out
_GRAPH_BYTES = 2**21  # for the graph, the tensors' headers and the threads' scratch rows


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class GgmlOperator(ABC):
    """Builds the operator's graph, and computes it on one backend."""

    entry: ClassVar[str]  # the backend's function
    lacking: ClassVar[str]  # the error for a library without it
    claims: ClassVar[dict[str, Any]]

    def __init__(self, function: Any, wanted: str) -> None:
        # A ctypes function holds on to the library that it came from.
        held = (getattr(function, "_objects", None) or {}).values()
        library = next((each for each in held if isinstance(each, ctypes.CDLL)), None)
        if library is None or function.__name__ != wanted:
            raise InputError(f"this preset is for a C function, as in libggml-cpu.so:{wanted}")
        if not hasattr(library, self.entry):
            raise InputError(self.lacking)
        self._library, self._name = library, wanted

    def _call(self, name: str, *arguments: Any, returns: Any = c_void_p) -> Any:
        function = self._library[name]  # a new object, so the user's own keeps its types
        function.restype = returns
        result = function(*arguments)
        return c_void_p(result) if returns is c_void_p else result

    @contextmanager
    def _context(self, size: int, no_alloc: bool = False) -> Iterator[c_void_p]:
        context = self._call("ggml_init", _InitParams(size + _GRAPH_BYTES, None, no_alloc))
        try:
            yield context
        finally:
            self._call("ggml_free", context, returns=None)

    def _numbers(self, rope: Rope) -> tuple[Any, ...]:
        """freq_factors, and then the arguments from n_ctx_orig on."""
        factors, original, *reals = _scaling(rope)
        return factors, original, *map(c_float, (rope.base, *reals))

    @abstractmethod
    def __call__(self, x: Array, positions: Array, rope: Rope, *shape: Any) -> Any:
        """`shape` is the arguments between the tensors and n_ctx_orig."""


class _OnCpu(GgmlOperator):
    entry = "ggml_graph_compute_with_ctx"
    lacking = "that library has no CPU backend: name libggml-cpu's own file"
    claims: ClassVar[dict[str, Any]] = {
        "framework": "numpy",
        "layout": "thd",
        "dtypes": ("float32", "float16"),
        "dialect": "ggml",
        "contiguous": True,  # the tensors are copied into ggml's own
    }

    def _tensor(self, context: c_void_p, array: NDArray[Any] | None) -> c_void_p | None:
        if array is None:
            return None
        extents = (c_int64 * array.ndim)(*array.shape[::-1])
        kind = TYPES[array.dtype.name]
        tensor: c_void_p = self._call("ggml_new_tensor", context, kind, array.ndim, extents)
        ctypes.memmove(self._call("ggml_get_data", tensor), array.tobytes(), array.nbytes)
        return tensor

    def __call__(self, x: NDArray[Any], positions: NDArray[Any], rope: Rope, *shape: Any) -> Any:
        factors, *numbers = self._numbers(rope)
        arrays = x, positions.astype(np.int32).ravel(), factors
        with self._context(2 * x.nbytes + positions.nbytes) as context:
            tensors = [self._tensor(context, array) for array in arrays]
            node = self._call(self._name, context, *tensors, *shape, *numbers)
            graph = self._call("ggml_new_graph", context)
            self._call("ggml_build_forward_expand", graph, node, returns=None)
            if self._call(self.entry, context, graph, _THREADS, returns=c_int):
                raise RuntimeError("ggml could not compute the graph")
            result = ctypes.string_at(self._call("ggml_get_data", node), x.nbytes)
        return np.frombuffer(result, x.dtype).reshape(x.shape)


def _scaling(rope: Rope) -> tuple[Any, ...]:
    """freq_factors, n_ctx_orig, freq_scale, ext_factor, attn_factor, beta_fast and beta_slow."""
    scaling = rope.scaling
    if isinstance(scaling, Unscaled | Linear):
        return None, 0, 1 / getattr(scaling, "factor", 1), 0, 1, 0, 0
    if isinstance(scaling, Yarn):
        # The caller's factor is on top of the paper's gain.
        gain = spectrum(rope, 0).amplitude / (1 + math.log(scaling.factor) / 10)
        original = scaling.original_max_position_embeddings
        return None, original, 1 / scaling.factor, 1, gain, scaling.beta_fast, scaling.beta_slow
    if rope.scaling.rope_type == "llama3":  # a converter stores what divides each frequency
        plain = spectrum(replace(rope, scaling=Unscaled()), 0).omega
        return np.float32(plain / spectrum(rope, 0).omega), 0, 1, 0, 1, 0, 0
    raise Unsupported(f"this preset does not pass {scaling.rope_type} scaling on")


_SCALINGS = ("default", "linear", "yarn", "llama3")


def _one_axis(backend: type[GgmlOperator], function: Any, pairing: str) -> Any:
    operator = backend(function, "ggml_rope_ext")

    @kernel(pairing=pairing, partial=True, scalings=_SCALINGS, **backend.claims)
    def adapted(x: Array, positions: Array, rope: Rope) -> Any:
        return operator(x, positions, rope, *width_and_mode(rope, pairing))

    return adapted


def width_and_mode(rope: Rope, pairing: str) -> tuple[int, int]:
    if rope.axes:
        raise Unsupported("several axes are for ggml_rope_multi")
    return rope.rotary_dim, _MODES[pairing]


def _mrope(backend: type[GgmlOperator], function: Any, axes: str) -> Any:
    operator = backend(function, "ggml_rope_multi")

    @kernel(axes=axes, partial=True, scalings=_SCALINGS, **backend.claims)
    def adapted(x: Array, positions: Array, rope: Rope) -> Any:
        if not isinstance(rope.axes, MRope) or len(rope.axes.sections) != 4:
            raise Unsupported("this preset is for M-RoPE")
        mode = _IMROPE if "interleaved" in axes else _MROPE
        return operator(x, positions, rope, rope.rotary_dim, (c_int * 4)(*rope.axes.sections), mode)

    return adapted


def _vision(backend: type[GgmlOperator], function: Any) -> Any:
    operator = backend(function, "ggml_rope_multi")

    @kernel(axes="axial-2d", **backend.claims)
    def adapted(x: Array, positions: Array, rope: Rope) -> Any:
        half = rope.head_dim // 2
        if rope.axes != Axial((half, half)):
            raise Unsupported("this preset is for two axes that share the whole head evenly")
        sections = (c_int * 4)(*[half // 2] * 4)
        return operator(x, positions[[0, 1, 0, 1]], rope, half, sections, _VISION)

    return adapted


def presets(name: str, backend: type[GgmlOperator]) -> dict[str, Any]:
    return {
        name: partial(_one_axis, backend, pairing="half"),
        f"{name}-interleaved": partial(_one_axis, backend, pairing="interleaved"),
        f"{name}-mrope": partial(_mrope, backend, axes="mrope-4d"),
        f"{name}-imrope": partial(_mrope, backend, axes="mrope-interleaved-4d"),
        f"{name}-vision": partial(_vision, backend),
    }


PRESETS = presets("ggml", _OnCpu)
