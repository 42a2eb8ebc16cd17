"""Unsloth's Triton kernels. Those of its Studio, for images and video, have no backward pass."""

from types import SimpleNamespace

import triton

import ropespec
from survey.releases import UNSLOTH


def unfused(norm, x, **options):
    """Where the wrapper falls back to. On the CPU, this error has the call made as on a GPU."""
    assert x.device.type == "cuda", "the fused kernel needs CUDA"
    raise ropespec.Unsupported("it leaves this call to its unfused kernels")


indexing = ropespec.import_isolated("unsloth.kernels.indexing", UNSLOTH.unpacked())
given = {
    "unsloth.kernels.utils.long_indexing": indexing.long_indexing,
    "unsloth.kernels.utils.next_power_of_2": triton.next_power_of_2,
    "unsloth.device_type.DEVICE_COUNT": 1,
    "unsloth.kernels.utils.DEVICE_TYPE": "cuda",
    "unsloth.kernels.rms_layernorm.fast_rms_layernorm": unfused,
    # These choose how to launch under torch.compile, and a faster way to launch outside it.
    "unsloth.kernels.rms_layernorm._TRACEABLE": False,
    "unsloth.kernels.rms_layernorm._eager_kernel": lambda kernel: kernel,
}
plain, fused = (
    ropespec.import_isolated(f"unsloth.kernels.{name}", given=given)
    for name in ("rope_embedding", "qk_norm_rope")
)
h3, vae, moss = (
    ropespec.import_isolated(f"studio.backend.core.inference.{name}", UNSLOTH.unpacked())
    for name in ("video_minimax_h3_qknorm", "video_minimax_h3_vae", "diffusion_moss_fused")
)


@ropespec.kernel(
    layout="bshd", table="tiled", backward=True, frozen_weights=True, head_dims=(16, 64, 128, 256)
)
def fast_qk_norm_rope(q, k, q_weight, k_weight, eps, cos, sin, positions):
    norms = (SimpleNamespace(weight=weight, eps=eps) for weight in (q_weight, k_weight))
    return [x.transpose(1, 2) for x in fused.fast_qk_norm_rope(*norms, q, k, cos, sin, positions)]


def require_rows(cos):
    if len(cos) == 1:
        raise ropespec.Unsupported("it would squeeze a cache of one row")


@ropespec.kernel(table="tiled", inplace=True, backward=True)
def fast_rope_embedding(q, k, cos, sin, positions):
    require_rows(cos)
    return plain.fast_rope_embedding(q, k, cos, sin, positions)


STUDIO = {"layout": "bshd", "table": "tiled", "head_dims": (64, 128, 256), "empty": False}


@ropespec.kernel(dtypes=("float16", "bfloat16"), partial=True, max_batch=1, **STUDIO)
def h3_qk_norm_rope(x, weight, eps, cos, sin):
    """Its caller would hide an error, by falling back to PyTorch."""
    return h3._launch(x, weight, cos[0], sin[0], eps)


@ropespec.kernel(
    dtypes=("float16", "bfloat16"),
    norm_of=("x",),
    partial=True,
    inplace=True,
    contiguous=True,
    **STUDIO,
)
def vae_qk_norm_rope(x, eps, cos, sin):
    vae._qk_norm_rope_(x.flatten(2), cos, sin, x.shape[2], eps)


@ropespec.kernel(
    dtypes=("bfloat16",), norm_eps=1e-6, shared_table=True, **STUDIO | {"head_dims": (128,)}
)
def moss_qk_norm_rope(q, k, q_weight, k_weight, cos, sin):
    """It also copies v, which is not judged."""
    if q.shape != k.shape:
        raise ropespec.Unsupported("q and k have the same heads")
    rows = [x.flatten(2) for x in (q, k, k)]
    tables = (each.contiguous()[:, :, None] for each in (cos, sin))
    turned = moss._launch_qk_rope(*rows, q_weight, k_weight, *tables, q.shape[2])
    return [x.transpose(1, 2) for x in turned[:2]]
