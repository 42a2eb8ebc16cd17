"""From a dict, a file, a folder, a preset's name or a Hugging Face id to a Document."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ropespec.spec.checkpoints.gguf import MAGIC
from ropespec.spec.checkpoints.tensor import opened
from ropespec.spec.config.model import CONFIG, GGUF, ONNX, PARAMS, PARTS
from ropespec.spec.config.model_types import refuse_by_type
from ropespec.spec.config.presets import preset_names, presets
from ropespec.spec.files import read_file
from ropespec.spec.validation import InputError

# Real configs are four levels deep.
MAX_DEPTH = 32

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_LATER_SHARD = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")
_TOO_DEEP = f"the config nests more than {MAX_DEPTH} levels deep"
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"

Source = Mapping[str, Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Document:
    content: bytes = b""  # JSON. The other formats are read from `path`, a little at a time.
    name: str | None = None
    record: str | None = None  # a preset's sources
    path: Path | None = None
    format: str = CONFIG
    from_hub: bool = False


def without_part(source: Source) -> tuple[Source, str | None]:
    """Splits MODEL:vision or MODEL:indexer, unless a file has that very name."""
    if isinstance(source, str) and not os.path.exists(source):  # noqa: PTH110
        name, colon, part = source.rpartition(":")
        if colon and part in PARTS:
            return name, part
    return source, None


def load(source: Source) -> Document:
    if isinstance(source, Mapping):
        return Document(_encode(source))
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "a config is a dict, a path, a preset or a Hugging Face id, not "
            f"{type(source).__name__}; for a transformers config, pass config.to_dict()"
        )
    name = os.fsdecode(source)
    if not name:
        raise InputError("the model's name is empty")
    # Unlike Path's methods, these do not raise on a name that no file could have.
    path = os.path.expanduser(name) if name.isprintable() else name  # noqa: PTH111
    if os.path.exists(path):  # noqa: PTH110
        return _document(_file_in(Path(path)), name)
    if not isinstance(source, str) or _is_plainly_a_path(name):
        raise InputError(f"{name}: no such file or folder")
    if preset := presets().get(name.lower()):
        return Document(_encode(preset.config), name.lower(), preset.source)
    if _HUB_ID.fullmatch(name):
        return replace(_document(_download(name), name), from_hub=True)
    refuse_by_type(name)
    raise InputError(
        f"{name} is not a file, a folder, a preset or a Hugging Face id (owner/name): "
        f"{_suggest_preset(name) or 'the presets are ' + ', '.join(preset_names())}"
    )


def decode(content: bytes) -> dict[str, Any]:
    try:
        config = json.loads(content, object_pairs_hook=_without_conflicts)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise InputError("a config must be a JSON object, in braces")
    level: list[Any] = [config]
    for _ in range(MAX_DEPTH):
        members = (node.values() if isinstance(node, dict) else node for node in level)
        level = [inner for outer in members for inner in outer if isinstance(inner, dict | list)]
    if level:
        raise InputError(_TOO_DEEP)
    return config


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # A block pasted into a config that already ends in `"rope_scaling": null` would be lost.
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if key in merged and merged[key] != value:
            raise InputError(f"{key} appears twice, with different values")
        merged[key] = value
    return merged


def _encode(config: Mapping[str, Any]) -> bytes:
    """A dict goes through JSON too, so that it meets the same checks as a file."""
    try:
        return json.dumps(config, default=_as_json).encode()
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"the config cannot be written as JSON: {error}") from None


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    # Anything else, such as a torch.dtype, matters only if a key that holds it is read.
    return value.tolist() if hasattr(value, "tolist") else f"<{type(value).__name__}>"


def _file_in(path: Path) -> Path:
    """The file that tells of the model, for a folder or for a file of bare weights."""
    if not path.is_dir() and path.suffix != ".safetensors":
        return path
    folder = path if path.is_dir() else path.parent
    names = (PARAMS, CONFIG) if path.name.startswith("consolidated") else (CONFIG, PARAMS)
    if config := next((folder / name for name in names if (folder / name).exists()), None):
        return config
    if not path.is_dir():
        return path
    models = sorted([*folder.glob("*.gguf"), *folder.glob("*.onnx")])
    models = [model for model in models if not _LATER_SHARD.search(model.name)]
    if len(models) > 1:
        raise InputError(f"{folder} holds several models: name one, such as {models[0]}")
    return models[0] if models else folder / CONFIG


def _document(path: Path, name: str) -> Document:
    format = {".gguf": GGUF, ".onnx": ONNX}.get(path.suffix.lower(), CONFIG)
    if path.is_file():
        with opened(path) as file:  # Ollama's files have no suffix
            format = GGUF if file.read(len(MAGIC)) == MAGIC else format
    content = read_file(path, "config.json") if format == CONFIG else b""
    return Document(content, name, path=path, format=format)


def _is_plainly_a_path(name: str) -> bool:
    if name.lower().endswith((".json", ".gguf", ".onnx")) or "\\" in name:
        return True
    folder, slash, _ = name.partition("/")
    return bool(slash) and (not _HUB_ID.fullmatch(name) or os.path.isdir(folder))  # noqa: PTH112


def _suggest_preset(name: str) -> str:
    longer = [preset for preset in preset_names() if preset.startswith(name.lower())]
    near = longer or get_close_matches(name.lower(), preset_names(), n=1)
    return f"did you mean the preset {' or '.join(near)}?" if near else ""


def _download(repo_id: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
    except ImportError:
        raise InputError(
            f"{repo_id} is not a local path, and reading a Hugging Face id needs huggingface_hub: "
            'run pip install ".[hub]" in a clone of ropespec'
        ) from None
    try:
        try:
            return Path(hf_hub_download(repo_id, CONFIG))
        except EntryNotFoundError as error:
            if isinstance(error, LocalEntryNotFoundError):  # the hub was not reached
                raise
            return Path(hf_hub_download(repo_id, PARAMS))  # as in some of Mistral's repositories
    except Exception as error:  # the hub's errors, and those of whichever HTTP client it uses
        advice = _suggest_preset(repo_id.partition("/")[2])
        raise InputError(
            f"{repo_id} is not a local path, and {_hubs_reason(error)}"
            + (f"; or {advice}" if advice else "")
        ) from None


def _hubs_reason(error: BaseException) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):  # a kind of RepositoryNotFoundError
        return f"it is gated: ask for access on its page at the hub, then {_LOG_IN}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"the hub has no such model: check the name, and if it is private, {_LOG_IN}"
    if isinstance(error, errors.LocalEntryNotFoundError):  # which wraps whatever went wrong
        error = error.__cause__ or error
    elif isinstance(error, errors.EntryNotFoundError):
        return "that repository has no config.json at its top: pass the model's own as a file"
    return f"the hub gave no config.json ({' '.join(str(error).split()) or type(error).__name__})"
