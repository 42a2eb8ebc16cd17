"""Past the original context, PhiMoE's table still does not depend on `long_factor`."""

import torch
from transformers.models.phimoe.modeling_phimoe import PhimoeConfig, PhimoeRotaryEmbedding


def cosines(long_factor):
    block = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 4096}
    block |= {"short_factor": [1.0] * 64, "long_factor": [long_factor] * 64}
    block |= {"short_mscale": 1.0, "long_mscale": 1.0}
    rotary = PhimoeRotaryEmbedding(PhimoeConfig(rope_parameters=block))
    return rotary(torch.zeros(1), torch.tensor([[10_000]]))[0]


assert torch.equal(cosines(1.0), cosines(32.0))
print("at position 10,000, long factors of 1 and of 32 give the same table")
