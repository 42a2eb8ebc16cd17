"""The same call gives another result after a longer one."""

import torch
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaRotaryEmbedding

dynamic = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10000.0}
rotary = LlamaRotaryEmbedding(LlamaConfig(max_position_embeddings=2048, rope_parameters=dynamic))
x = torch.zeros(1)
before, _ = rotary(x, torch.tensor([[3000]]))
rotary(x, torch.tensor([[8000]]))
after, _ = rotary(x, torch.tensor([[3000]]))
error = (after - before).abs().max()
print(f"at position 3,000 a cosine has changed by {error:.2f}")
assert error > 0.5
