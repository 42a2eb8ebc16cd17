from survey.engines.faults import Fault, Kind, script
from survey.engines.kernels import ROWS, Project, Surveyed
from survey.releases import VLLM

KERNELS = (
    Surveyed("vllm_plain_cuda", "rotary_embedding", "--like vllm-heads"),
    Surveyed("vllm_cuda", "fused_qk_norm_rope", "--like vllm-norm"),
    Surveyed("vllm_cuda", "concat_and_cache_mla_rope_fused", "--like vllm-mla-interleaved"),
    Surveyed("vllm_cuda", "fused_qknorm_rope_cache", "--head-dims 128"),
    Surveyed("vllm_triton", "fused_qk_rmsnorm_rope_gate"),
    Surveyed("vllm_triton", "qk_norm_rope_cache"),
    Surveyed("vllm_triton", "beam_qk_norm_rope"),
    Surveyed("vllm_triton", "qk_norm_rope", title="qk_norm_rope_"),
    Surveyed("vllm_triton", "triton_mrope"),
    Surveyed("vllm_eager", "linear", ROWS, "LinearScalingRotaryEmbedding"),
    Surveyed("vllm_eager", "dynamic", ROWS, "DynamicNTKScalingRotaryEmbedding"),
    Surveyed("vllm_eager", "yarn", ROWS, "YaRNScalingRotaryEmbedding"),
    Surveyed("vllm_eager", "deepseek", ROWS, "DeepseekScalingRotaryEmbedding"),
    Surveyed("vllm_eager", "llama3", ROWS, "Llama3RotaryEmbedding"),
    Surveyed("vllm_eager", "longrope", ROWS, "Phi3LongRoPEScaledRotaryEmbedding"),
    Surveyed("vllm_eager", "proportional", ROWS, "Gemma4RotaryEmbedding"),
    Surveyed("vllm_eager", "mrope_yarn", ROWS, "MRotaryEmbedding"),
)

FAULTS = (
    Fault(
        "vllm-mrope-yarn",
        Kind.PRACTICAL,
        {"vllm_eager.MRotary": "^table/yarn/"},
        "With YaRN, `MRotaryEmbedding` computes the ramp for four times the original length, so "
        "the middle frequencies are wrong at every position. Qwen3-VL's layers turn the factor "
        "off unless video is pruned.",
        script("vllm_mrope_yarn"),
    ),
    Fault(
        "vllm-key-stride",
        Kind.STRIDES,
        {"vllm_plain_cuda": "(sliced|transposed).*, line 70,"},
        "The key's heads are found by the query's stride between heads. Where the two differ, it "
        "rotates the wrong memory. Two views of one projection have the same stride.",
        "`pos_encoding_kernels.cu`, line 68. The launcher takes `head_stride` from the query.",
    ),
    Fault(
        "vllm-empty",
        Kind.EMPTY,
        {"vllm_plain_cuda": "/empty/.*Floating point exception"},
        "The launcher divides by zero, which on x86 kills the process.",
        "`pos_encoding_kernels.cu` has `query.numel() / num_tokens`.",
    ),
)

PROJECT = Project("vllm", "vLLM", VLLM.version, KERNELS, FAULTS)
