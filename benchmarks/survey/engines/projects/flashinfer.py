from survey.engines.faults import Fault, Kind
from survey.engines.kernels import Project, Surveyed
from survey.releases import FLASHINFER

KERNELS = (
    Surveyed("flashinfer_cuda", "rope.rope_quantize_fp8", "--like flashinfer-fp8"),
    Surveyed(
        "flashinfer_cuda",
        "rope.rope_quantize_fp8_append_paged_kv_cache",
        "--like flashinfer-append",
    ),
    Surveyed("flashinfer_cuda", "rope.apply_rope_pos_ids", "--like flashinfer"),
    Surveyed(
        "flashinfer_cuda",
        "rope.apply_llama31_rope_pos_ids",
        "--like flashinfer-llama31-interleaved",
    ),
    Surveyed("flashinfer_cuda", "rope.apply_rope", "--like flashinfer-ragged-interleaved"),
    Surveyed("flashinfer_cuda", "rope.apply_rope_with_cos_sin_cache", "--like flashinfer-cache"),
    Surveyed(
        "flashinfer_cuda", "rope.apply_rope_with_cos_sin_cache_inplace", "--like flashinfer-cache"
    ),
)

FAULTS = (
    Fault(
        "flashinfer-llama3-step",
        Kind.PRACTICAL,
        {"flashinfer_cuda.apply_llama31": "^rotate/llama3/step/"},
        "If `low_freq_factor` equals `high_freq_factor`, as in Llama 4 Scout, no pair is scaled. "
        "Engines that pass FlashInfer a table do not use this function.",
        "`pos_enc.cuh`, lines 2063 and 2064, divide by zero. The blend is then inf - inf, and "
        "the clamp turns that NaN into 1.",
    ),
    Fault(
        "flashinfer-in-place-race",
        Kind.PRACTICAL,
        {"cache_inplace": "memory.race.*with no barrier between them"},
        "In place and in half pairing, a lane reads its partner's channels, which another lane of "
        "the warp overwrites with no `__syncwarp()` between. CUDA does not promise that order. A "
        "warp that stays converged hides it, and we have not seen a wrong value from it.",
        "`pos_enc.cuh`: line 141 loads the other half of the head, and line 399 stores over it.",
    ),
    Fault(
        "flashinfer-empty",
        Kind.EMPTY,
        {"flashinfer_cuda": "/empty/.*an empty grid"},
        "It launches a grid of no blocks, and raises CUDA's error.",
        "`nblks_x` in `pos_enc.cuh` is then 0, and the launcher does not return early.",
    ),
)

PROJECT = Project("flashinfer", "FlashInfer", FLASHINFER.version, KERNELS, FAULTS)
