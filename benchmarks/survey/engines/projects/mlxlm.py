from survey.engines.faults import Fault, Kind, script
from survey.engines.kernels import Project, Surveyed
from survey.releases import MLX_LM

KERNELS = (Surveyed("mlxlm_mlx", "rope_utils.initialize_rope", "--like mlx-lm"),)

FAULTS = (
    Fault(
        "mlx-lm-longrope",
        Kind.PRACTICAL,
        {"mlxlm": "^rotate/longrope/"},
        "LongRoPE, as in Phi-3, uses `long_factor` at every length, and never `short_factor`. It "
        "also ignores `factor` and `attention_factor`.",
        script("mlx_lm_keys"),
    ),
    Fault(
        "mlx-lm-yarn",
        Kind.KEYS,
        {"mlxlm": "^rotate/yarn/(untruncated|high-clamp|one-mscale|zero-mscale|attention-factor)/"},
        "YaRN ignores `truncate`, which gpt-oss sets to false, and `attention_factor`. It takes "
        "the ratio of the mscales even if one is missing or 0.",
        script("mlx_lm_keys"),
    ),
    Fault(
        "mlx-lm-proportional",
        Kind.KEYS,
        {"mlxlm": "^rotate/proportional/factor/"},
        "One pair too many turns where `int(head_dim * partial_rotary_factor)` is odd.",
        script("mlx_lm_keys"),
    ),
)

PROJECT = Project("mlxlm", "mlx-lm", MLX_LM.version, KERNELS, FAULTS)
