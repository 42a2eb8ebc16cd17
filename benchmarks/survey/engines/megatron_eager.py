"""Megatron-Core's PyTorch code, as it runs with neither Transformer Engine nor flash-attn."""

from types import SimpleNamespace

import torch

import ropespec
from survey.engines.modules import scaling_of
from survey.releases import MEGATRON


def isolated(module):
    given = {"megatron.core.parallel_state.get_context_parallel_group()": None}
    name = f"megatron.core.models.common.embeddings.{module}"
    return ropespec.import_isolated(name, MEGATRON.unpacked(), given=given)


utils, plain, yarn = map(
    isolated, ("rope_utils", "rotary_pos_embedding", "yarn_rotary_pos_embedding")
)


@ropespec.kernel(layout="thd", table="tiled", partial=True, backward=True)
def apply_rotary_pos_emb_thd(x, angles, cu_seqlens, cp_rank, cp_size):
    group = SimpleNamespace(size=lambda: cp_size, rank=lambda: cp_rank)
    return utils._apply_rotary_pos_emb_thd(x, cu_seqlens, angles[:, None, None], cp_group=group)


@ropespec.kernel(layout="sbhd", shared_table=True, partial=True)
def apply_rotary_pos_emb_with_cos_sin(x, cos, sin):
    return utils.apply_rotary_pos_emb_with_cos_sin(x, cos[0], sin[0])


def share(config):
    """Half a channel more, since it truncates the product."""
    return min(1.0, (config["rotary_dim"] + 0.5) / config["head_dim"])


@ropespec.kernel(table="tiled", axes="mrope", partial=True)
def multimodal(positions, config, rope):
    module = plain.MultimodalRotaryEmbedding(rope.head_dim, share(config), rotary_base=rope.base)
    angles = module(positions, list(rope.axes.sections))[:, :, 0].transpose(0, 1).float()
    return angles.cos(), angles.sin()


@ropespec.kernel(layout="thd", table="tiled", scalings=["yarn"], partial=True, empty=False)
def yarn_table(positions, config):
    block = scaling_of(config, "yarn")
    if "attention_factor" in block:
        raise ropespec.Unsupported("it has no place for attention_factor")
    same = "original_max_position_embeddings", "beta_fast", "beta_slow"
    module = yarn.YarnRotaryEmbedding(
        config["head_dim"],
        share(config),
        rotary_base=config["rope_theta"],
        scaling_factor=block["factor"],
        correction_range_round_to_int=block["truncate"],
        **{key: block[key] for key in same},
        **{key: block.get(key) for key in ("mscale", "mscale_all_dim")},
    )
    angles, gain = module.get_emb(positions.max().item() + 1)
    return [part(angles[positions, 0, 0]) * gain for part in (torch.cos, torch.sin)]
