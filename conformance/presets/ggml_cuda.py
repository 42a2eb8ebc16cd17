"""ggml's operators on its CUDA backend, from a library that `ropespec.cuda.load_ggml` built."""

from __future__ import annotations

from ctypes import c_float, c_int64, c_size_t, c_void_p
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from ropespec.conformance.kernel import kernel
from ropespec.conformance.presets.ggml import TYPES, GgmlOperator, presets, width_and_mode
from ropespec.spec.rope import Rope

if TYPE_CHECKING:  # a check in another framework never loads torch
    from torch import Tensor


class _OnCuda(GgmlOperator):
    entry = "ggml_cuda_compute_rope"
    lacking = "that library has no CUDA backend: build it with ropespec.cuda.load_ggml"
    claims: ClassVar[dict[str, Any]] = {
        "layout": "thd",
        "dialect": "ggml",
        "precision": "fast-math",
        "contiguous": ("positions",),
        "empty": False,  # the backend skips an empty node
    }

    def _place(self, node: c_void_p, x: Tensor) -> c_void_p:
        strides = (c_size_t * x.ndim)(*(stride * x.itemsize for stride in x.stride()[::-1]))
        self._call("ggml_cuda_place", node, c_void_p(x.data_ptr()), x.ndim, strides, returns=None)
        return node

    def _tensor(self, context: c_void_p, x: Tensor | None) -> c_void_p | None:
        if x is None:
            return None
        kind, extents = TYPES[str(x.dtype).removeprefix("torch.")], x.shape[::-1]
        shape = x.ndim, (c_int64 * x.ndim)(*extents)
        return self._place(self._call("ggml_new_tensor", context, kind, *shape), x)

    def __call__(
        self,
        x: Tensor,
        positions: Tensor,
        rope: Rope,
        *shape: Any,
        norm: tuple[Tensor, float] | None = None,
        cache: tuple[Tensor, Tensor] | None = None,
    ) -> Any:
        """`norm` is a weight and eps. `cache` is its rows and the slots, and takes the result."""
        import torch

        factors, *numbers = self._numbers(rope)
        # Each is named, so that it outlives the launch.
        factors = None if factors is None else torch.tensor(factors, device=x.device)
        positions, out = positions.int().flatten(), x.new_empty(x.shape)
        with self._context(0, no_alloc=True) as context:
            tensor = partial(self._tensor, context)
            node = tensor(x)
            if norm:
                node = self._call("ggml_rms_norm", context, node, c_float(norm[1]))
                node = self._call("ggml_mul", context, node, tensor(norm[0]))
            tensors = node, tensor(positions), tensor(factors)
            node = self._place(self._call(self._name, context, *tensors, *shape, *numbers), out)
            if cache:
                rows, slots = cache
                sizes = map(c_int64, (rows.shape[1], len(x), rows.shape[1] * x.itemsize, 0))
                node = self._call("ggml_view_2d", context, node, *sizes)
                node = self._call("ggml_set_rows", context, tensor(rows), node, tensor(slots))
            self._call(self.entry, node, returns=None)
        return out


def _norm(function: Any, pairing: str) -> Any:
    operator = _OnCuda(function, "ggml_rope_ext")

    @kernel(pairing=pairing, partial=True, dtypes=("float32",), **operator.claims)
    def adapted(x: Tensor, weight: Tensor, eps: float, positions: Tensor, rope: Rope) -> Any:
        return operator(x, positions, rope, *width_and_mode(rope, pairing), norm=(weight, eps))

    return adapted


def _cache(function: Any, pairing: str) -> Any:
    operator = _OnCuda(function, "ggml_rope_ext")
    claims = operator.claims | {"contiguous": ("positions", "k_cache")}

    @kernel(pairing=pairing, partial=True, key="cached", padding=False, **claims)
    def adapted(x: Tensor, positions: Tensor, rope: Rope, slots: Tensor, k_cache: Tensor) -> None:
        rows = k_cache.flatten(2).flatten(0, 1)
        operator(x, positions, rope, *width_and_mode(rope, pairing), cache=(rows, slots))

    return adapted


PRESETS: dict[str, Any] = presets("ggml-cuda", _OnCuda) | {
    name + suffix: partial(adapter, pairing=pairing)
    for name, adapter in (("ggml-cuda-norm", _norm), ("ggml-cuda-cache", _cache))
    for suffix, pairing in (("", "half"), ("-interleaved", "interleaved"))
}
