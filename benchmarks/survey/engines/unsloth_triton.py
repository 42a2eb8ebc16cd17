"""Unsloth's fused Triton kernel, forward and backward."""

from types import SimpleNamespace

import ropespec
from survey.releases import UNSLOTH


def unfused(norm, x, **options):
    """Where the wrapper falls back to. On the CPU, this error has the call made as on a GPU."""
    assert x.device.type == "cuda", "the fused kernel needs CUDA"
    raise ropespec.Unsupported("it leaves this call to its unfused kernels")


given = {
    "unsloth.device_type.DEVICE_COUNT": 1,
    "unsloth.kernels.utils.DEVICE_TYPE": "cuda",
    "unsloth.kernels.rms_layernorm.fast_rms_layernorm": unfused,
    # These choose how to launch under torch.compile, and a faster way to launch outside it.
    "unsloth.kernels.rms_layernorm._TRACEABLE": False,
    "unsloth.kernels.rms_layernorm._eager_kernel": lambda kernel: kernel,
}
fused = ropespec.import_isolated(
    "unsloth.kernels.qk_norm_rope",
    UNSLOTH.unpacked(),
    also=["unsloth.kernels.rope_embedding"],
    given=given,
)


@ropespec.kernel(
    layout="bshd", table="tiled", backward=True, frozen_weights=True, head_dims=(16, 64, 128, 256)
)
def fast_qk_norm_rope(q, k, q_weight, k_weight, eps, cos, sin, positions):
    norms = (SimpleNamespace(weight=weight, eps=eps) for weight in (q_weight, k_weight))
    return [x.transpose(1, 2) for x in fused.fast_qk_norm_rope(*norms, q, k, cos, sin, positions)]
