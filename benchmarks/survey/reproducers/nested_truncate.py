"""`truncate` changes YaRN's frequencies in a flat block, and not in one layer type's."""

import torch
from transformers.models.gemma3.modeling_gemma3 import Gemma3RotaryEmbedding, Gemma3TextConfig
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaRotaryEmbedding


def yarn(truncate):
    keys = {"rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 2048}
    return {"rope_type": "yarn", "truncate": truncate, **keys}


def flat(truncate):
    config = LlamaConfig(max_position_embeddings=8192, rope_parameters=yarn(truncate))
    return LlamaRotaryEmbedding(config).inv_freq


def nested(truncate):
    blocks = {"full_attention": yarn(truncate), "sliding_attention": yarn(truncate)}
    config = Gemma3TextConfig(head_dim=128, max_position_embeddings=8192, rope_parameters=blocks)
    return Gemma3RotaryEmbedding(config).full_attention_inv_freq


print(f"a frequency is off by {(nested(False) / flat(False) - 1).abs().max():.1%}")
assert torch.equal(nested(False), flat(True))
assert not torch.equal(nested(False), flat(False))
