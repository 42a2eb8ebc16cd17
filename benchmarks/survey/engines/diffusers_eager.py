"""The tables of diffusers' models, each from the module that the model builds for itself."""

import json
import sys
from importlib import import_module
from types import SimpleNamespace

import torch

import ropespec
from survey.releases import DIFFUSERS

sys.path.append(str(DIFFUSERS.unpacked()))
diffusers, embeddings = map(import_module, ("diffusers", "diffusers.models.embeddings"))


def latents(sizes):
    frames, height, width = sizes
    return torch.empty(1, 0, frames, 2 * height, 2 * width)


def wan(model):
    module = type(model.rope)(
        model.rope.attention_head_dim, model.rope.patch_size, model.rope.max_seq_len
    )
    return lambda grid: tuple(part[:, :, 0] for part in module(latents(grid[0].tolist())))


def hunyuan_video(model):
    return lambda grid: tuple(part[None] for part in model.rope(latents(grid[0].tolist())))


def cogvideox(model):
    prepare = diffusers.CogVideoXPipeline._prepare_rotary_positional_embeddings

    def table(grid):
        frames, height, width = grid[0].tolist()
        # The pipeline cuts its tables from those of the size that the model was trained at.
        config = {**model.config, "sample_height": 2 * height, "sample_width": 2 * width}
        transformer = SimpleNamespace(config=SimpleNamespace(**config))
        pipeline = SimpleNamespace(transformer=transformer, vae_scale_factor_spatial=8)
        sizes = 16 * height, 16 * width, frames * (config["patch_size_t"] or 1)
        parts = prepare(pipeline, *sizes, "cpu")
        return tuple(part[None] for part in parts)

    return table


def flux(model):
    return lambda positions: tuple(part[None] for part in model.pos_embed(positions[:, 0].T))


def lumina2(model):
    own = model.rope_embedder
    module = type(own)(own.theta, own.axes_dim, own.axes_lens)

    def table(positions):
        turns = module._get_freqs_cis(positions.permute(1, 2, 0)).repeat_interleave(2, -1)
        return turns.real.float(), turns.imag.float()

    return table


TABLES = {
    "WanTransformer3DModel": wan,
    "HunyuanVideoTransformer3DModel": hunyuan_video,
    "CogVideoXTransformer3DModel": cogvideox,
    "Lumina2Transformer2DModel": lumina2,
    "FluxTransformer2DModel": flux,
    "Flux2Transformer2DModel": flux,
}


def built(name, **keys):
    """The config that the model saves, and its table as a kernel that is held to that config."""
    with torch.device("meta"):
        model = getattr(diffusers, name)(num_layers=1, **keys)
    saved, table = json.loads(model.to_json_string()), TABLES[name](model)

    def by_grid(grid, rope):
        return table(grid)

    def by_positions(positions, rope):
        return table(positions)

    claims = {"table": "repeated", "shared_table": True, "empty": False}
    declare = ropespec.kernel(axes="axial-3d", model=saved, **claims)
    return saved, declare(by_positions if TABLES[name] in (flux, lumina2) else by_grid)


(_, flux_table), (_, wan_table) = map(built, ("FluxTransformer2DModel", "WanTransformer3DModel"))
