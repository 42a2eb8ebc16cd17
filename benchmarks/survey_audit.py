"""Audits each of transformers' causal model types that has RoPE, shrunken and with random weights.

It exits with 1 if fewer than 95% are decided, or if a failure has no reproducer.
"""

import inspect
import sys
import warnings
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Annotated

import torch
import transformers
import typer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from ropespec import read_model
from ropespec.conformance.audit.loading import audit_shrunken
from ropespec.spec.validation import InputError

DECIDED = 0.95
LAYERS = 6  # enough for one whole period of the usual patterns of layers

# Types whose defaults switch RoPE off, or do not make a model.
REPAIRS = {
    "bamba": {"attn_layer_indices": [1, 4]},
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8},
        "ffn_config": {"hidden_size": 2048},
    },
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_shared_experts": 1, "n_routed_experts": 4, "num_experts_per_tok": 2},
    "glm4_moe": {"head_dim": 128},
    "granitemoehybrid": {
        "position_embedding_type": "rope",
        "layer_types": ["mamba", "attention"] * 16,
    },
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "zamba2": {"use_mem_rope": True, "layers_block_type": ["mamba", "hybrid"] * 27},
}
QWEN4 = {
    "partial_rotary_factor": 0.25,
    "indexer_n_heads": 4,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 128,
    "indexer_budget": 64,
    "indexer_compress_ratio": 4,
}
for qwen in ("qwen4", "qwen4_exp", "qwen4_moe"):
    REPAIRS |= {qwen: {"text_config": QWEN4}, f"{qwen}_text": QWEN4}
# For each type that fails, the file in survey/reproducers/ that shows it without ropespec.
CONFIRMED = {"bamba": "audit/bamba_decode", "minimax_m3_vl_text": "unread_rotary_dim"}


def mentions_rope(name):
    """In its own code. A type may instead hold a language model of another type, or have only a
    config, for another type's code."""
    kind = transformers.CONFIG_MAPPING[name]
    sources = list(Path(inspect.getfile(kind)).parent.glob("modeling_*.py"))
    borrows = "text_config" in kind.sub_configs or not sources
    return borrows or any("otary" in s.read_text() for s in sources)


def has_rope(config):
    try:
        read_model(config.to_dict())
    except InputError as error:
        return "has no RoPE" not in str(error)
    return True


def shallow(config):
    """The language model's config with its first layers only, if its class allows that."""
    text = config.get_text_config(decoder=True)
    keys = text.to_dict()
    count = keys.get("num_hidden_layers", 0)
    if count > LAYERS:
        cut = {k: v[:LAYERS] for k, v in keys.items() if isinstance(v, list) and len(v) == count}
        with suppress(Exception):
            yield type(text).from_dict(keys | cut | {"num_hidden_layers": LAYERS})
    yield config


def outcome(config, dtype):
    """A verdict, and the map of the layers or the reason."""
    for candidate in shallow(config):
        try:
            report = audit_shrunken(candidate, dtype, torch.device("cpu"))
        except InputError as error:
            reason = str(error)
            continue
        if report.verdict == "fail":
            causes = [d.id or d.summary for d in report.diagnoses]
            return "fail", "; ".join(causes) or report.failures[0].message
        if report:
            return "pass", ""
        reason = "; ".join(report.doubts)
    return "undecided", reason


def main(
    types: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None,
    dtype: str = "float32",
):
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    verdicts = {}
    for name in filter(mentions_rope, types or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
        try:
            config = transformers.AutoConfig.for_model(name, **deepcopy(REPAIRS.get(name, {})))
        except Exception as error:
            verdicts[name], detail = "undecided", f"it has no default config: {error}"
        else:
            if not has_rope(config):
                continue
            verdicts[name], detail = outcome(config, getattr(torch, dtype))
        print(f"{name:28}{verdicts[name]:10}{' '.join(detail.split())[:200]}", flush=True)
    counts = Counter(verdicts.values())
    share = 1 - counts["undecided"] / len(verdicts)
    print(f"transformers {transformers.__version__}: {dict(counts)}, {share:.1%} decided")
    failed = {name for name, verdict in verdicts.items() if verdict == "fail"}
    if unconfirmed := sorted(failed - set(CONFIRMED)):
        sys.exit(f"no reproducer for {', '.join(unconfirmed)}")
    sys.exit(share < DECIDED)


if __name__ == "__main__":
    typer.run(main)
