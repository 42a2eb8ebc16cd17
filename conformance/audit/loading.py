"""From a name to an audit: loads the model, or builds a small one from its config.

Only transformers' own classes are used. Code that comes with a model is never run.
"""

import copy
import shlex
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch
import transformers

from ropespec.conformance.audit.run import audit_model
from ropespec.conformance.audit.shrinking import shrunken_configs
from ropespec.conformance.report import Report
from ropespec.spec.config.model import CONFIG
from ropespec.spec.config.reader import read_model
from ropespec.spec.config.sources import Document, decode, load, without_part
from ropespec.spec.precision import FORMATS
from ropespec.spec.validation import InputError, one_of

MAX_PARAMETERS = 10**9  # of a model with random weights
_RANDOM = (
    "The weights are random and the model is shrunken, so this tests transformers' code for this "
    "config, and no checkpoint."
)


def audit_named(source: str, dtype: str | None, device: str | None, random_weights: bool) -> Report:
    whole, part = without_part(source)
    if part:
        raise InputError(
            f"audit tests the language model's attention, and no {part} part: audit {whole}, or "
            f"test that part's kernel with ropespec check --model {source}"
        )
    stated, document = read_model(source), load(source)
    if stated.format != CONFIG:
        raise InputError(
            f"{source} is in the format {stated.format}, and audit takes a transformers model: "
            "compare the two with ropespec diff"
        )
    config, weights = _config(decode(document.content)), _weights(source, document)
    chosen = getattr(torch, one_of("--dtype", dtype, FORMATS)) if dtype else None
    place = _device(device or "cpu")
    if random_weights or not weights:
        report = audit_shrunken(config, chosen, place)
        report = replace(report, notes=(_RANDOM, *report.notes))
    else:
        # The file is what the model should follow, whatever transformers made of it.
        report = audit_model(_pretrained(weights, config, chosen).to(place), stated)
    options = {"--dtype": dtype, "--device": device}
    words = [word for option, value in options.items() if value for word in (option, value)]
    words += ["--random-weights"] * random_weights
    return replace(
        report, name=stated.name, command=shlex.join(["ropespec", "audit", source, *words])
    )


def audit_shrunken(config: Any, dtype: torch.dtype | None, device: torch.device) -> Report:
    """Of the smallest model that can be built and called."""
    report, problem = None, "its sizes are tied to each other"
    for smaller in shrunken_configs(config):
        try:
            model = _with_random_weights(smaller, dtype or torch.float32)
        except Exception as error:  # each model class has checks, and errors, of its own
            problem = _brief(error)
            continue
        report = audit_model(model.to(device))
        if report.layers:
            break
    if report is None:
        raise InputError(f"no small {config.model_type} model could be built: {problem}")
    return report


def _config(keys: dict[str, Any]) -> Any:
    name = str(keys.get("model_type"))
    if name not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers {transformers.__version__} has no model_type {name}, and code that "
            "comes with a model is never run: load it yourself, and call ropespec.audit(model)"
        )
    try:
        return transformers.CONFIG_MAPPING[name].from_dict(_without_kernels(keys))
    except Exception as error:
        raise InputError(f"transformers refuses the config: {_brief(error)}") from None


def _without_kernels(keys: dict[str, Any]) -> dict[str, Any]:
    """A config can name a repository as its attention kernel, which transformers would import."""
    return {
        key: _without_kernels(value) if isinstance(value, dict) else value
        for key, value in keys.items()
        if "_implementation" not in key
    }


def _device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"--device {name}: {_brief(error)}") from None


def _weights(source: str, document: Document) -> str | None:
    """The hub's id or the folder to load, unless only a config was named."""
    if document.from_hub:
        return source
    if not document.path or source.endswith(".json"):
        return None
    folder = document.path.parent
    stored = any(file.suffix in (".safetensors", ".bin") for file in folder.iterdir())
    return str(folder) if stored else None


def _class_of(config: Any, named: bool) -> Any:
    """The class that a checkpoint names, else the type's causal model, else its bare one."""
    for name in (config.architectures or ()) if named else ():
        found = getattr(transformers, str(name), None)
        if getattr(found, "config_class", None) is type(config):
            return found
    for mapping in (transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_MAPPING):
        if type(config) in mapping:
            return mapping[type(config)]
    # Some language models are listed only under their multimodal type.
    module = import_module(type(config).__module__.replace(".configuration_", ".modeling_"))
    for name, found in vars(module).items():
        if name.endswith("ForCausalLM") and getattr(found, "config_class", None) is type(config):
            return found
    raise InputError(f"transformers has no model of its own for {config.model_type}")


def _pretrained(source: str, config: Any, dtype: torch.dtype | None) -> Any:
    kind = _class_of(config, named=True)
    try:
        return kind.from_pretrained(
            source,
            config=config,
            dtype=dtype or "auto",
            attn_implementation="eager",
            trust_remote_code=False,
        )
    except Exception as error:  # the hub's errors, safetensors' and transformers' own
        raise InputError(
            f"{source} could not be loaded ({_brief(error)}); --random-weights needs no weights"
        ) from None


def _with_random_weights(config: Any, dtype: torch.dtype) -> Any:
    kind = _class_of(config, named=False)

    def build() -> Any:
        own = copy.deepcopy(config)
        return kind._from_config(own, dtype=torch.float32, attn_implementation="eager")

    with torch.device("meta"):
        count = build().num_parameters()
    if count > MAX_PARAMETERS:
        raise InputError(f"it would still have {count:,} parameters")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = build()
        for parameter in model.parameters():
            if parameter.is_floating_point() and not parameter.any():  # a gain, perhaps on k
                parameter.data.uniform_(0.5, 1)
    if dtype == torch.float32:
        return model
    # As a checkpoint is loaded. Built in 16 bits, GPT-J would compute its frequencies in them.
    weights = model.state_dict()
    return kind.from_pretrained(
        None, config=model.config, state_dict=weights, dtype=dtype, attn_implementation="eager"
    )


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
