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
        "sglang-mrope-overread",
        Kind.UNCHECKED,
        {"sglang_triton.triton_mrope_fused": "memory.bounds.* reads .* of cos_sin_cache_ptr"},
        "Interleaved M-RoPE reads the table as if it were as wide as the padded head. With "
        "partial rotary, or a head that is no power of two, that runs past the table's end. For "
        "Qwen3.5's widths only the last two rows do so, and the extra values are not used.",
        script("sglang_mrope_overread"),
    ),
    Fault(
        "sglang-mrope-mscale",
        Kind.UNCHECKED,
        {"sglang_eager.YaRNScalingM": "unexpected keyword argument 'mscale"},
        "A config with M-RoPE, YaRN and `mscale` or `mscale_all_dim` raises a `TypeError` on "
        "loading. We know of no such model.",
        "`factory.py`, line 325, passes those keys to a constructor that takes neither.",
    ),
    Fault(
        "sglang-token-offsets",
        Kind.OVERFLOW,
        {r"sglang_triton.(triton_mrope|qk_gemma|qk_norm_rope_cache)": "memory.overflow"},
        "In three more Triton kernels, the program's id times the stride of q is an int32.",
        script("sglang_token_offsets"),
    ),
    Fault(
        "sglang-diffusion-offsets",
        Kind.OVERFLOW,
        {"sglang_triton.qknorm_complex_rope": "memory.overflow"},
        "Offsets wrap once x has over 2^31 elements. With 40 heads of 128, that is 419,431 tokens "
        "over a whole batch of videos or images.",
        "`qknorm_complex_rope_triton.py`, line 32: `row * 128` is an int32. The wrapper checks "
        "shapes, and not the size.",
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
        "sglang-key-stride",
        Kind.STRIDES,
        {"sglang_plain_cuda.rotary_embedding": "(sliced|transposed).*, line 82,"},
        "As `vllm-key-stride`, in the same code.",
        "`pos_enc.cuh`, line 80. The launcher takes `head_stride` from the query alone.",
    ),
    Fault(
        "sglang-empty-division",
        Kind.EMPTY,
        {"sglang_plain_cuda.rotary_embedding": "/empty/.*Floating point exception"},
        "As `vllm-empty`, in the same code.",
        "`pos_enc.cuh` has `query.numel() / num_tokens`.",
    ),
    Fault(
        "sglang-empty",
        Kind.EMPTY,
        {"cuda.apply_rope_inplace": "/empty/.*an empty grid"},
        "It launches a grid of no blocks, and raises CUDA's error.",
        "`needed_blocks` in `rope.cuh` is then 0, and the launcher does not return early.",
    ),
)

PROJECT = Project("sglang", "SGLang", SGLANG.version, KERNELS, FAULTS)
