from survey.engines.faults import Fault, Kind, script
from survey.engines.kernels import ROWS, Project, Surveyed
from survey.releases import MEGATRON

KERNELS = (
    Surveyed("megatron_triton", "fused_apply_mla_rope_for_q"),
    Surveyed("megatron_triton", "fused_apply_mla_rope_for_kv"),
    Surveyed("megatron_eager", "apply_rotary_pos_emb_thd", title="_apply_rotary_pos_emb_thd"),
    Surveyed("megatron_eager", "apply_rotary_pos_emb_with_cos_sin"),
    Surveyed("megatron_eager", "multimodal", title="MultimodalRotaryEmbedding"),
    Surveyed("megatron_eager", "yarn_table", ROWS, "YarnRotaryEmbedding"),
)

FAULTS = (
    Fault(
        "megatron-cos-sin",
        Kind.PRACTICAL,
        {"with_cos_sin": "budget"},
        "If flash-attn is not installed, `apply_rotary_pos_emb_with_cos_sin` takes the cosines "
        "and sines for angles. Every result is wrong.",
        script("megatron_cos_sin"),
    ),
    Fault(
        "megatron-head-mask",
        Kind.UNCHECKED,
        {"megatron_triton": "memory.bounds"},
        "The fused MLA kernels mask a head by its index within the tile. If the autotuner's "
        "`BLOCK_H` is below the number of heads and does not divide it, they overwrite the next "
        "token, and write past the tensor. A power of two, such as DeepSeek's 128 heads, is safe.",
        script("megatron_head_mask"),
    ),
    Fault(
        "megatron-yarn-partial",
        Kind.UNCHECKED,
        {"YarnRotary": "^table/yarn/partial.* result "},
        "`YarnRotaryEmbedding` takes `rotary_percent`, and makes a table for the whole head.",
        "`yarn_rotary_pos_embedding.py`, line 66",
    ),
    Fault(
        "megatron-autocast",
        Kind.UNCHECKED,
        {"MultimodalRotary": "autocast"},
        "Under autocast, `MultimodalRotaryEmbedding` computes its angles in 16 bits.",
        "`rotary_pos_embedding.py`, line 335, is a matrix product.",
    ),
    Fault(
        "megatron-broadcast",
        Kind.UNCHECKED,
        {"rope_for_q": "/gradient-of-sum/.*AssertionError"},
        "On packed sequences, the fused backward pass for q raises if its gradient is broadcast, "
        "as that of `sum()` is.",
        "`fused_mla_yarn_rope_apply.py`, line 304",
    ),
    Fault(
        "megatron-mscale",
        Kind.KEYS,
        {"YarnRotary": "^table/yarn/zero-mscale/"},
        "YaRN takes the ratio of the mscales even if one is 0, as DeepSeek's own code does.",
        "`yarn_rotary_pos_embedding.py`, line 267",
    ),
    Fault(
        "megatron-offsets",
        Kind.OVERFLOW,
        {"rope_for_q": "memory.overflow"},
        "A token's offset in MLA's q: from 87,383 tokens on one GPU, with DeepSeek's 128 heads of"
        " 192. Long-context training with no tensor or context parallelism can reach that.",
        "`fused_mla_yarn_rope_apply.py`, line 114",
    ),
)

PROJECT = Project("megatron", "Megatron-Core", MEGATRON.version, KERNELS, FAULTS)
