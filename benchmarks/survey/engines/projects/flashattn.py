from survey.engines.kernels import Project, Surveyed
from survey.releases import FLASH_ATTN

KERNELS = (
    Surveyed("flashattn_triton", "rotary.apply_rotary_emb", "--like flash-attn"),
    Surveyed(
        "flashattn_triton", "rotary.apply_rotary_emb_qkv_", "--like flash-attn-qkv-interleaved"
    ),
    Surveyed("flashattn_eager", "apply_rotary_emb_torch"),
)

FAULTS = ()

PROJECT = Project("flashattn", "flash-attn", FLASH_ATTN.version, KERNELS, FAULTS)
