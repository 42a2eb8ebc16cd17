"""A few of the installed transformers' functions and modules. survey_transformers.py has all."""

from importlib import import_module

import transformers

import ropespec
from survey.modules import Setup

llama, deepseek, qwen = (
    import_module(f"transformers.models.{name}.modeling_{name}")
    for name in ("llama", "deepseek_v3", "qwen3_vl")
)


def declared(module, config, **options):
    model = config.to_dict()
    return ropespec.kernel(table="tiled", model=model, **options)(Setup(module, config).adapter())


dynamic = transformers.LlamaConfig(rope_parameters={"rope_type": "dynamic", "factor": 4.0})
llama_module = declared(llama.LlamaRotaryEmbedding, dynamic)
qwen_module = declared(
    qwen.Qwen3VLTextRotaryEmbedding, transformers.Qwen3VLTextConfig(), axes="mrope-interleaved"
)
