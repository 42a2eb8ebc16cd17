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

FAULTS = ()

PROJECT = Project("megatron", "Megatron-Core", MEGATRON.version, KERNELS, FAULTS)
