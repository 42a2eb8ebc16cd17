"""Without position_ids, Bamba puts a decoded token at position 0, whatever its cache holds."""

import torch
from transformers import BambaConfig, BambaModel

sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2, "mamba_n_heads": 2}
config = BambaConfig(vocab_size=8, num_hidden_layers=1, attn_layer_indices=[0], **sizes)
model, seen = BambaModel(config).eval(), []
model.rotary_emb.register_forward_pre_hook(
    lambda module, args, kwargs: seen.append(kwargs["position_ids"].tolist()), with_kwargs=True
)
cache = model(torch.ones(1, 3).long(), use_cache=True).cache
model(torch.ones(1, 1).long(), cache=cache, use_cache=True)
print(f"the prompt is at {seen[0]}, and the token after it at {seen[1]}")
assert seen == [[[0, 1, 2]], [[0]]]
