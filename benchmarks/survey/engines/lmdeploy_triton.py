"""LMDeploy's Triton kernels, through their wrappers."""

import torch

import ropespec
from survey.releases import LMDEPLOY

CUDA = "lmdeploy.pytorch.kernels.cuda"
plain, indexer = (
    ropespec.import_isolated(
        f"{CUDA}.{name}", LMDEPLOY.unpacked(), also=[f"{CUDA}.blocked_gemm_fp8"]
    )
    for name in ("apply_rotary_pos_emb", "dsa_indexer_preprocess")
)


@ropespec.kernel(layout="thd", table="tiled", partial=True, inplace=True)
def apply_rotary_pos_emb(q, k, cos, sin):
    """In place, as its backend calls it by default."""
    return plain.apply_rotary_pos_emb(q, k, cos, sin, q, k)


FP8 = torch.float8_e4m3fn
INDEXER = {
    "model": ropespec.Rope(128, rotary_dim=64).to_config(),  # the only widths that it takes
    "layout": "thd",
    "table": "tiled",
    "partial": True,
    "dtypes": ("bfloat16",),
    "scales": "per-head",
    "power_of_two": True,
    "min_amax": 1e-6,
}


@ropespec.kernel(out_dtype="float8_e4m3fn", **INDEXER)
def prepare_dsa_indexer_q(x, cos, sin):
    """Each head's gate, which multiplies its scale, is 1."""
    gates = x.new_ones(x.shape[:2])
    return indexer.prepare_dsa_indexer_q(x, gates, cos, sin, 1.0, FP8, False)


@ropespec.kernel(
    norm="layer",
    cache_dtype="float8_e4m3fn",
    key="cached",
    padding=False,
    max_tokens=65_535,
    **INDEXER,
)
def prepare_dsa_indexer_k_cache(x, weight, bias, eps, cos, sin, slots, k_cache, k_scale_cache):
    """As in decoding, each token is the last of a sequence, here of one page."""
    tokens, heads, _ = x.shape
    if heads > 1:
        raise ropespec.Unsupported("the indexer has one key head")
    size, caches = k_cache.shape[1], (k_cache[:, :, 0], k_scale_cache[:, :, 0])
    paging = torch.arange(tokens + 1), slots % size + 1, slots[:, None] // size
    tensors = x[:, 0], weight, bias, cos, sin, *caches, *paging
    indexer.prepare_dsa_indexer_k_cache(*tensors, 1, eps, False)
