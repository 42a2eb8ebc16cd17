from survey.engines.faults import Fault, Kind, script
from survey.engines.kernels import ROWS, Project, Surveyed
from survey.releases import SGLANG

KERNELS = (
    Surveyed("sglang_plain_cuda", "rope.apply_rope_inplace", "--like sglang --head-dims 128"),
    Surveyed("sglang_plain_cuda", "rope.rotary_embedding", "--like vllm-heads-interleaved"),
    Surveyed("sglang_cuda", "norm.fused_qk_norm_rope", "--like sglang-norm --head-dims 128"),
    Surveyed("sglang_cuda", "apply_rope_inplace_with_kvcache"),
    Surveyed("sglang_cuda", "qk_norm_rope"),
    Surveyed("sglang_cuda", "minimax_qknorm_rope"),
    Surveyed("sglang_triton", "fused_qk_rope_reshape_and_cache"),
    Surveyed("sglang_triton", "table_qk_norm_rope", title="table_qk_norm_rope_"),
    Surveyed("sglang_triton", "fused_qk_gemma_rmsnorm_rope_gate"),
    Surveyed("sglang_triton", "qk_gemma_rmsnorm_rope"),
    Surveyed("sglang_triton", "fused_norm_rope_inplace_triton"),
    Surveyed("sglang_triton", "qk_norm_rope_cache"),
    Surveyed("sglang_triton", "qknorm_complex_rope"),
    Surveyed("sglang_triton", "triton_mrope_fused"),
    Surveyed("sglang_eager", "linear", ROWS, "LinearScalingRotaryEmbedding"),
    Surveyed("sglang_eager", "dynamic", ROWS, "DynamicNTKScalingRotaryEmbedding"),
    Surveyed("sglang_eager", "yarn", ROWS, "YaRNScalingRotaryEmbedding"),
    Surveyed("sglang_eager", "deepseek", ROWS, "DeepseekScalingRotaryEmbedding"),
    Surveyed("sglang_eager", "llama3", ROWS, "Llama3RotaryEmbedding"),
    Surveyed("sglang_eager", "mrope_yarn", ROWS, "YaRNScalingMRotaryEmbedding"),
    Surveyed("sglang_eager", "longrope", ROWS, "Phi3LongRoPEScaledRotaryEmbedding"),
)

FAULTS = (
    Fault(
        "sglang-longrope",
        Kind.PRACTICAL,
        {"sglang_eager.Phi3": "^table/longrope/.*/length-"},
        "If a call's largest position is exactly the original length, that token is not rotated: "
        "it reads one row past the short table. A lone sequence that is decoded past that length "
        "meets this once.",
        script("sglang_longrope"),
    ),
    Fault(
        "sglang-norm-offsets",
        Kind.OVERFLOW,
        {"sglang_cuda.fused_qk_norm_rope": "memory.overflow"},
        "Offsets wrap once `qkv` has over 2^31 elements. With 64 + 4 + 4 heads of 128, that is "
        "233,017 tokens in one call, far more than a usual chunk of prefill.",
        "`fused_qknorm_rope.cuh`, lines 117 to 121: `tokenIdx * num_heads * head_dim` is an `int`.",
    ),
    Fault(
        "sglang-cache-offsets",
        Kind.OVERFLOW,
        {"sglang_triton.fused_qk_rope_reshape": "memory.overflow"},
        "A token's offset in q is an int32, which wraps past 2^31 elements: 131,073 tokens of 128 "
        "heads of 128. Offsets in the cache are 64 bits wide.",
        script("sglang_cache_offsets"),
    ),
    Fault(
        "sglang-empty",
        Kind.EMPTY,
        {"sglang_cuda.apply": "/empty/.*an empty grid"},
        "It launches a grid of no blocks, and raises CUDA's error.",
        "`needed_blocks` in `rope.cuh` is then 0, and the launcher does not return early.",
    ),
)

PROJECT = Project("sglang", "SGLang", SGLANG.version, KERNELS, FAULTS)
