"""Tiny transformers models, and ways to tamper with them."""

import torch
import transformers

SIZES = {
    "vocab_size": 32,
    "hidden_size": 64,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 4096,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
STRETCHED = {"rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 1024}
YARN = {"rope_type": "yarn", **STRETCHED}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCHED}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.1] * 8, "long_factor": [3.0] * 8}
LONGROPE |= STRETCHED
DYNAMIC = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}
MLA = {
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 8,
    "head_dim": 8,
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "num_key_value_heads": 4,
}
MIXED = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 4}
DORY = MIXED | {"n_input_layers": 1, "n_output_layers": 0}  # whose second layer is run twice


def build(name="llama", dtype=torch.float32, **keys):
    """Gains and norms get uneven weights, as they have after training."""
    keys = {key: dict(v) if isinstance(v, dict) else v for key, v in (SIZES | keys).items()}
    config = transformers.AutoConfig.for_model(name, **{k: v for k, v in keys.items() if v != ()})
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += torch.randn_like(parameter) / 2
    return model


def forgetting(model):
    """As docs/porting.md mends the memory of transformers' dynamic NTK."""

    def forget(module, args):
        module.forward(args[0], torch.zeros(1, 1, dtype=torch.long, device=args[0].device))

    model.model.rotary_emb.register_forward_pre_hook(forget)
    return model


def attention(model, layer=1):
    return model.model.layers[layer].self_attn


def with_table(model, change, layer=1):
    """One layer gets `change(cos, sin, its keyword arguments)` for its table."""

    def hook(module, args, kwargs):
        table = change(*kwargs["position_embeddings"], kwargs)
        return args, kwargs | {"position_embeddings": table}

    attention(model, layer).register_forward_pre_hook(hook, with_kwargs=True)
    return model


def table_at(positions, base=1e4, width=16):
    angles = positions[..., None] * base ** -(torch.arange(0, width, 2) / width)
    angles = torch.cat([angles, angles], -1)
    return angles.cos(), angles.sin()


def causes(report):
    return [diagnosis.id for diagnosis in report.diagnoses]


def wrong_layers(report):
    return [layer.number for layer in report.layers if layer.verdict == "fail"]
