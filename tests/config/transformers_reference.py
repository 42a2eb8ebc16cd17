"""Runs a model type's own rotary code in transformers, for the table to be held against."""

import importlib
import inspect
import re

import torch
from transformers import CONFIG_MAPPING

POSITIONS = torch.tensor([[3, 7, 20], [5, 2, 11], [13, 17, 1]])  # [axis, token]
TOKENS = POSITIONS.shape[1]


def modeling(model_type):
    name = CONFIG_MAPPING[model_type].__module__
    return importlib.import_module(name.replace(".configuration_", ".modeling_"))


def rotary_module(config):
    module = modeling(config.model_type)
    is_tower = getattr(config, "rope_parameters", {}).get("rope_type") == "axial"
    classes = [
        found
        for name, found in vars(module).items()
        if name.endswith("RotaryEmbedding")
        and hasattr(found, "compute_axial_rope_parameters") == is_tower
    ]
    # Where a file has several, each names the config that it takes.
    named = [c for c in classes if type(config).__name__ in str(inspect.signature(c.__init__))]
    return (named or classes)[0](config), is_tower


def rotate(config, layer_type, x):
    """The model's rotation of x, which is [token, rotated width]."""
    module = modeling(config.model_type)
    rotary, is_tower = rotary_module(config)
    if is_tower:
        cos, sin = rotary(x, POSITIONS[:2].T)
        apply = getattr(module, "apply_rotary_pos_emb_vision", None)
        if apply is None:  # Pixtral
            return module.apply_rotary_pos_emb(x[None], x[None], cos, sin, unsqueeze_dim=0)[0][0]
        return apply(x[:, None], x[:, None], cos, sin)[0][:, 0]
    positions = POSITIONS[:, None] if hasattr(rotary, "mrope_section") else POSITIONS[:1]
    nested = "layer_type" in inspect.signature(rotary.forward).parameters
    table = rotary(x, positions, layer_type) if nested else rotary(x, positions)
    q = x[None, None]
    if isinstance(table, torch.Tensor):  # complex
        q = q.transpose(1, 2) if config.model_type == "llama4_text" else q
        return module.apply_rotary_emb(q, q, table)[0].reshape(x.shape)
    apply = _applied_by_attention(module, config)
    if "x" not in inspect.signature(apply).parameters:
        return apply(q, q, *table)[0][0, 0]
    return apply(q, *table)[0, 0]


def _applied_by_attention(module, config):
    calls_interleave = re.search(r"= apply_rotary_pos_emb_interleave\(", inspect.getsource(module))
    if calls_interleave and getattr(config, "rope_interleave", True):
        return module.apply_rotary_pos_emb_interleave
    return module.apply_rotary_pos_emb
