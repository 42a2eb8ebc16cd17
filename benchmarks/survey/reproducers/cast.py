"""Casting the module rounds its frequencies, not only the table that it returns."""

import torch
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaRotaryEmbedding

x, positions = torch.zeros(1, dtype=torch.bfloat16), torch.tensor([[2047]])
right, _ = LlamaRotaryEmbedding(LlamaConfig())(x, positions)
wrong, _ = LlamaRotaryEmbedding(LlamaConfig()).to(torch.bfloat16)(x, positions)
error = (wrong - right).abs().max()
print(f"at position 2,047 a cosine is off by {error:.2f}")
assert error > 0.5
