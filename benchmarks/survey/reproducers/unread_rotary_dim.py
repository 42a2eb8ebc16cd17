"""The config's rotated width does not reach the module."""

import torch
from transformers.models.minimax_m3_vl import modeling_minimax_m3_vl as minimax

config = minimax.MiniMaxM3VLTextConfig()
cos, _ = minimax.MiniMaxM3VLRotaryEmbedding(config)(torch.zeros(1), torch.tensor([[1]]))
print(f"rotary_dim is {config.rotary_dim}, and the table turns {cos.shape[-1]} channels")
assert (config.rotary_dim, cos.shape[-1]) == (64, 128)
