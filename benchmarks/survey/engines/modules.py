"""What the rotary modules of vLLM and SGLang have in common."""

import json
from functools import lru_cache

import torch

import ropespec


class Operator(torch.nn.Module):
    """In place of each engine's base class, which picks a kernel for the device."""

    register = staticmethod(lambda name: lambda operator: operator)
    enabled = staticmethod(lambda: False)

    def __init__(self, **options):
        super().__init__()


def scaling_of(config, yarn):
    """As in a config.json. `yarn` is the engine's name for the class that serves it."""
    block = {k: v for k, v in (config["rope_scaling"] or {}).items() if v is not None}
    kind = block.get("rope_type", "default")
    return block | {"rope_type": yarn if kind == "yarn" else kind}


def table_of(build):
    """The rows that the engine's module would use. LongRoPE picks them in its forward pass."""
    built = lru_cache(1)(lambda text: build(json.loads(text)))

    def table(positions, config):
        module, pairs = built(json.dumps(config)), config["rotary_dim"] // 2
        if positions.ndim == 1 and hasattr(module, "cos_sin_cache"):
            return module.cos_sin_cache[positions].chunk(2, -1)
        ones = torch.zeros(positions.shape[-1], config["head_dim"])
        ones[:, :pairs] = 1
        turned, _ = getattr(module, "forward_native", module)(positions, ones, ones)
        return turned[:, :pairs], turned[:, pairs : 2 * pairs]

    return table


def declared(build, scaling, dialect, **options):
    claims = {"partial": True, "empty": False, "precision": "fp32", "device": "cpu"}
    declare = ropespec.kernel(layout="thd", scalings=[scaling], dialect=dialect, **claims | options)
    return declare(table_of(build))
