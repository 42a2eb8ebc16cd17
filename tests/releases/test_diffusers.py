"""What is read from each config, against the module that diffusers' own model builds from it."""

import importlib
import json
import sys
from types import SimpleNamespace

import pytest
import torch
from shell import run

import ropespec

pytestmark = [pytest.mark.slow, pytest.mark.network]


@pytest.fixture(scope="module")
def diffusers(pytestconfig):
    folder = pytestconfig.cache.mkdir("diffusers-0.43.0-installed")
    if not any(folder.iterdir()):
        pip = sys.executable, "-m", "pip", "install", "--target", folder
        for wanted in (("--no-deps", "diffusers==0.43.0"), ("requests", "importlib_metadata")):
            done = run(*pip, *wanted)
            assert done.returncode == 0, done.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path, str(folder)])
        yield importlib.import_module("diffusers")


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
    from diffusers import CogVideoXPipeline

    def table(grid):
        frames, height, width = grid[0].tolist()
        # The pipeline cuts its tables from those of the size that the model was trained at.
        config = {**model.config, "sample_height": 2 * height, "sample_width": 2 * width}
        transformer = SimpleNamespace(config=SimpleNamespace(**config))
        pipeline = SimpleNamespace(transformer=transformer, vae_scale_factor_spatial=8)
        sizes = 16 * height, 16 * width, frames * (config["patch_size_t"] or 1)
        parts = CogVideoXPipeline._prepare_rotary_positional_embeddings(pipeline, *sizes, "cpu")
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


SHALLOW = {"num_layers": 1}
ROTARY = {"use_rotary_positional_embeddings": True}
MODELS = [
    ("WanTransformer3DModel", wan, {}),
    ("WanTransformer3DModel", wan, {"attention_head_dim": 80, "rope_max_seq_len": 300}),
    ("HunyuanVideoTransformer3DModel", hunyuan_video, {}),
    (
        "HunyuanVideoTransformer3DModel",
        hunyuan_video,
        {"rope_theta": 99.0, "rope_axes_dim": [40, 56, 32]},
    ),
    ("CogVideoXTransformer3DModel", cogvideox, ROTARY),
    (
        "CogVideoXTransformer3DModel",
        cogvideox,
        ROTARY | {"patch_size_t": 2, "attention_head_dim": 96},
    ),
    ("Lumina2Transformer2DModel", lumina2, {}),
    (
        "Lumina2Transformer2DModel",
        lumina2,
        {"axes_dim_rope": [16, 48, 32], "axes_lens": [900, 700, 800]},
    ),
    ("FluxTransformer2DModel", flux, {}),
    ("Flux2Transformer2DModel", flux, {}),
    ("Flux2Transformer2DModel", flux, {"rope_theta": 500, "axes_dims_rope": [8, 56, 40, 24]}),
]


@pytest.mark.parametrize(("name", "table_of", "keys"), MODELS)
def test_the_model_s_own_table_passes(diffusers, name, table_of, keys):
    with torch.device("meta"):
        model = getattr(diffusers, name)(**SHALLOW | keys)
    saved, table = json.loads(model.to_json_string()), table_of(model)
    assert ropespec.Rope.from_config({"_class_name": name, **keys}) == ropespec.Rope.from_config(
        saved
    )

    def by_grid(grid, rope):
        return table(grid)

    def by_positions(positions, rope):
        return table(positions)

    declare = ropespec.kernel(axes="axial-3d", table="repeated", shared_table=True, empty=False)
    kernel = declare(by_positions if table_of in (flux, lumina2) else by_grid)
    report = ropespec.check(kernel, model=saved)
    assert report, report


def test_its_rotation_pairs_neighbours_and_reads_every_column(diffusers):
    apply = diffusers.models.embeddings.apply_rotary_emb

    @ropespec.kernel(table="full", pairing="interleaved", shared_table=True, empty=False)
    def kernel(x, cos, sin):
        return apply(x, (cos[0], sin[0]))

    assert ropespec.check(kernel)
