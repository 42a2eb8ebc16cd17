from survey.engines.kernels import Project, Surveyed
from survey.releases import installed

KERNELS = (
    Surveyed("transformers_eager", "llama.apply_rotary_pos_emb", "--like hf-llama"),
    Surveyed(
        "transformers_eager", "deepseek.apply_rotary_pos_emb_interleave", "--like hf-deepseek"
    ),
    Surveyed("transformers_eager", "llama_module", title="LlamaRotaryEmbedding"),
    Surveyed("transformers_eager", "qwen_module", title="Qwen3VLTextRotaryEmbedding"),
)

FAULTS = ()

PROJECT = Project("transformers", "transformers", installed("transformers"), KERNELS, FAULTS)
