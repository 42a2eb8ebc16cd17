"""Built in bfloat16, GPT-J computes its frequencies in bfloat16. A cast only rounds its table."""

import torch
from transformers import AutoModel, GPTJConfig

config = GPTJConfig(n_embd=64, n_head=1, n_layer=1, rotary_dim=64)
angles = torch.arange(2048.0).double()[:, None] * 1e4 ** -(torch.arange(0, 64, 2).double() / 64)
exact = torch.cat([angles.sin(), angles.cos()], 1)


def error(model):
    (table,) = (buffer for name, buffer in model.named_buffers() if "embed_positions" in name)
    return float((table - exact).abs().max())


cast = error(AutoModel.from_config(config, dtype=torch.float32).to(torch.bfloat16))
built = error(AutoModel.from_config(config, dtype=torch.bfloat16))
print(f"a sine or cosine is off by {cast:.3f} after a cast, and by {built:.3f} if built so")
assert cast < 2**-8 and built > 100 * cast
