"""The argument is the folder that holds sglang/."""

import ast
import math
import sys
import typing
from pathlib import Path

import torch

# The class alone, since its module imports the whole engine.
path = Path(sys.argv[1], "sglang/srt/layers/rotary_embedding/rope_variant.py")
name = "Phi3LongRoPEScaledRotaryEmbedding"
(node,) = (n for n in ast.parse(path.read_text()).body if getattr(n, "name", "") == name)
names = {**vars(typing), "math": math, "torch": torch, "nn": torch.nn}
names["rotate_neox"] = lambda x: torch.cat([-x[..., 1:], x[..., :1]], -1)
exec(ast.unparse(node), names)

rope = names[name](2, 2, 8192, 4096, 1e4, True, torch.float32, [1.0], [1.0], 1.0, 1.0)
x = torch.tensor([[1.0, 0.0]])
for position in (4095, 4096, 4097):
    got, _ = rope(torch.tensor([position]), x, x)
    wanted = torch.tensor([[math.cos(position), math.sin(position)]])
    print(position, got, "for", wanted)
    assert torch.equal(got, x) if position == 4096 else torch.allclose(got, wanted)
