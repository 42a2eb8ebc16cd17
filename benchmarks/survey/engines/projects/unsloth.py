from survey.engines.faults import Fault, Kind
from survey.engines.kernels import Project, Surveyed
from survey.releases import UNSLOTH

KERNELS = (
    Surveyed("unsloth_triton", "fast_qk_norm_rope"),
    Surveyed("unsloth_triton", "fast_rope_embedding"),
    Surveyed("unsloth_triton", "h3_qk_norm_rope", title="video_minimax_h3_qknorm"),
    Surveyed("unsloth_triton", "vae_qk_norm_rope", title="video_minimax_h3_vae"),
    Surveyed("unsloth_triton", "moss_qk_norm_rope"),
    Surveyed("unsloth_eager", "inplace_rope_embedding"),
)

FAULTS = (
    Fault(
        "unsloth-moss-offsets",
        Kind.OVERFLOW,
        {"moss": "memory.overflow"},
        "A token's offset in q: from 131,073 tokens. The kernel is off by default.",
        "`diffusion_moss_fused.py`, line 252",
    ),
)

PROJECT = Project("unsloth", "Unsloth", UNSLOTH.version, KERNELS, FAULTS)
