"""The argument is the folder that holds mlx_lm/. It is compared with transformers."""

import runpy
import sys

import mlx.core as mx
import numpy as np
import torch
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama

initialize_rope = runpy.run_path(f"{sys.argv[1]}/mlx_lm/models/rope_utils.py")["initialize_rope"]


def agrees(block, offset=900):
    x = torch.arange(192.0).cos().reshape(1, 1, 3, 64)
    parameters = block | {"rope_theta": 1e4}
    config = LlamaConfig(head_dim=64, max_position_embeddings=4096, rope_parameters=parameters)
    table = modeling_llama.LlamaRotaryEmbedding(config)(x, offset + torch.arange(3)[None])
    theirs, _ = modeling_llama.apply_rotary_pos_emb(x, x, *table)
    ported = initialize_rope(64, 1e4, False, block, 4096)(mx.array(x.numpy()), offset=offset)
    return np.allclose(ported, theirs, atol=1e-3)


yarn = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 512}
assert agrees(yarn)
assert not agrees(yarn | {"truncate": False})
assert not agrees(yarn | {"attention_factor": 1.5})
assert not agrees(yarn | {"mscale": 0.8})
assert not agrees(yarn | {"mscale": 1.2, "mscale_all_dim": 0})

factors = {"short_factor": [1.0] * 32, "long_factor": [4.0] * 32}
longrope = {"rope_type": "longrope", "original_max_position_embeddings": 512, **factors}
assert agrees(longrope)
assert not agrees(longrope, offset=100)
assert not agrees(longrope | {"attention_factor": 1.5})
assert not agrees(longrope | {"factor": 3.0})

assert agrees({"rope_type": "proportional", "partial_rotary_factor": 0.25})
assert not agrees({"rope_type": "proportional", "partial_rotary_factor": 0.4})
