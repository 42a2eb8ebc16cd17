"""The tables of the modules that LMDeploy builds from a model's config."""

from types import SimpleNamespace

import torch

import ropespec
from survey.engines.modules import scaling_of
from survey.releases import LMDEPLOY

BACKENDS = "lmdeploy.pytorch.backends"
default = ropespec.import_isolated(
    f"{BACKENDS}.default.rotary_embedding",
    LMDEPLOY.unpacked(),
    also=[f"{BACKENDS}.base", f"{BACKENDS}.rotary_embedding"],
)
backend = SimpleNamespace(build_op=lambda spec, **_: default._build_rotary_embedding(spec))
rotary = ropespec.import_isolated(
    "lmdeploy.pytorch.nn.rotary_embedding", given={f"{BACKENDS}.get_backend()": backend}
)


@torch.compiler.set_stance("force_eager")
def table(positions, config):
    block = {"rope_theta": config["rope_theta"], **scaling_of(config, "yarn")}
    sizes = {"head_dim": config["rotary_dim"], "rope_parameters": block}
    served = SimpleNamespace(max_position_embeddings=config["max_position_embeddings"], **sizes)
    served.rope_scaling = block
    return rotary.build_rotary_embedding_from_config(served)(torch.zeros(1), positions)


SCALINGS = "default", "linear", "dynamic", "yarn", "llama3", "longrope"


@ropespec.kernel(table="tiled", scalings=SCALINGS, precision="fp32")
def text(positions, config):
    return table(positions, config)


@ropespec.kernel(table="tiled", axes="mrope-interleaved", scalings=SCALINGS, precision="fp32")
def multimodal(positions, config):
    return table(positions, config)
