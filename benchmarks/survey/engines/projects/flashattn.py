from survey.engines.faults import Fault, Kind
from survey.engines.kernels import Project, Surveyed
from survey.releases import FLASH_ATTN

KERNELS = (
    Surveyed("flashattn_triton", "rotary.apply_rotary_emb", "--like flash-attn"),
    Surveyed(
        "flashattn_triton", "rotary.apply_rotary_emb_qkv_", "--like flash-attn-qkv-interleaved"
    ),
    Surveyed("flashattn_eager", "apply_rotary_emb_torch"),
)

FAULTS = (
    Fault(
        "flash-attn-grid",
        Kind.GRID,
        {"flashattn_triton": "memory.grid"},
        "The batch is on the third axis: 65,536 sequences.",
        "`ops/triton/rotary.py`, line 153",
    ),
    Fault(
        "flash-attn-offsets",
        Kind.OVERFLOW,
        {"flashattn_triton": "memory.overflow"},
        "All offsets: from 131,073 tokens, or 43,692 if q, k and v are packed, with 128 heads "
        "each.",
        "`ops/triton/rotary.py`, lines 51, 80 and 91",
    ),
)

PROJECT = Project("flashattn", "flash-attn", FLASH_ATTN.version, KERNELS, FAULTS)
