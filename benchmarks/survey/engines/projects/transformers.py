from survey.engines.faults import Fault, Kind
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

FAULTS = (
    Fault(
        "transformers-dynamic",
        Kind.PRACTICAL,
        {"LlamaRotary": "^table/dynamic/.*/shrinking/"},
        "Dynamic NTK keeps the base of its longest call, so a result depends on earlier requests.",
        "[dynamic_memory.py](../benchmarks/survey/reproducers/dynamic_memory.py)",
    ),
    Fault(
        "transformers-cast",
        Kind.CAST,
        {"Rotary": "/cast/"},
        "[Nearly all of its modules](transformers.md#faults) have this. Loading with `dtype=` is "
        "safe.",
        "[cast.py](../benchmarks/survey/reproducers/cast.py)",
    ),
)

PROJECT = Project("transformers", "transformers", installed("transformers"), KERNELS, FAULTS)
