"""A few of the installed transformers' functions and modules. survey_transformers.py has all."""

from importlib import import_module

import transformers

import ropespec
from survey.modules import Setup

llama, deepseek = (
    import_module(f"transformers.models.{name}.modeling_{name}")
    for name in ("llama", "deepseek_v3")
)


def declared(module, config, **options):
    model = ropespec.Rope.from_config(config.to_dict()).to_config()
    return ropespec.kernel(table="tiled", model=model, **options)(Setup(module, config).adapter())


dynamic = transformers.LlamaConfig(rope_parameters={"rope_type": "dynamic", "factor": 4.0})
llama_module = declared(llama.LlamaRotaryEmbedding, dynamic)
