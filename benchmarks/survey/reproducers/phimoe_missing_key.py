"""A linear scaling passes the config's validation, and the first call raises."""

import torch
from transformers.models.phimoe.modeling_phimoe import PhimoeConfig, PhimoeRotaryEmbedding

block = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}
block |= {"short_mscale": 1.0, "long_mscale": 1.0}
rotary = PhimoeRotaryEmbedding(PhimoeConfig(rope_parameters=block))
try:
    rotary(torch.zeros(1), torch.tensor([[1]]))
except KeyError as error:
    print(f"KeyError: {error}")
else:
    raise AssertionError("it returned")
