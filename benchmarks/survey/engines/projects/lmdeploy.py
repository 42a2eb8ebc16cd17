from survey.engines.kernels import Project, Surveyed
from survey.releases import LMDEPLOY

KERNELS = (
    Surveyed("lmdeploy_triton", "apply_rotary_pos_emb"),
    Surveyed("lmdeploy_triton", "prepare_dsa_indexer_q"),
    Surveyed("lmdeploy_triton", "prepare_dsa_indexer_k_cache"),
    Surveyed("lmdeploy_eager", "text", title="build_rotary_embedding"),
    Surveyed("lmdeploy_eager", "multimodal", title="MRotaryEmbedding"),
)

FAULTS = ()

PROJECT = Project("lmdeploy", "LMDeploy", LMDEPLOY.version, KERNELS, FAULTS)
