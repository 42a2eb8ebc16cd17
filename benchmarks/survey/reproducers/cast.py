"""Casting the module rounds its frequencies, not only the table that it returns."""

import torch
from transformers import AutoModel
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaRotaryEmbedding

x, positions = torch.zeros(1, dtype=torch.bfloat16), torch.tensor([[2047]])
right, _ = LlamaRotaryEmbedding(LlamaConfig())(x, positions)
wrong, _ = LlamaRotaryEmbedding(LlamaConfig()).to(torch.bfloat16)(x, positions)
error = (wrong - right).abs().max()
print(f"at position 2,047 a cosine is off by {error:.2f}")
assert error > 0.5

tiny = LlamaConfig(hidden_size=32, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
model = AutoModel.from_config(tiny, dtype=torch.bfloat16)
assert model.rotary_emb.inv_freq.dtype == torch.float32
assert model.to(torch.bfloat16).rotary_emb.inv_freq.dtype == torch.bfloat16
