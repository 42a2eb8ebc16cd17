from survey.engines.faults import Fault, Kind
from survey.engines.kernels import Project, Surveyed
from survey.releases import LMDEPLOY

KERNELS = (
    Surveyed("lmdeploy_triton", "apply_rotary_pos_emb"),
    Surveyed("lmdeploy_triton", "prepare_dsa_indexer_q"),
    Surveyed("lmdeploy_triton", "prepare_dsa_indexer_k_cache"),
    Surveyed("lmdeploy_eager", "text", title="build_rotary_embedding"),
    Surveyed("lmdeploy_eager", "multimodal", title="MRotaryEmbedding"),
)

FAULTS = (
    Fault(
        "lmdeploy-longrope",
        Kind.KEYS,
        {"lmdeploy_eager": "^table/longrope/(s3/|attention-factor/|s32/stale-scaling)"},
        "LongRoPE's amplitude always comes from the ratio of the two lengths, as in vLLM. "
        "`factor` and `attention_factor` are ignored.",
        "`backends/default/rotary_embedding.py`, line 285",
    ),
    Fault(
        "lmdeploy-offsets",
        Kind.OVERFLOW,
        {"lmdeploy_triton": "memory.overflow"},
        "A token's offset in q or k: from 131,073 tokens.",
        "`apply_rotary_pos_emb.py`, lines 87 and 107; `dsa_indexer_preprocess.py`, line 73",
    ),
)

PROJECT = Project("lmdeploy", "LMDeploy", LMDEPLOY.version, KERNELS, FAULTS)
