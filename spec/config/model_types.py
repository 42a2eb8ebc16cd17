"""What a `model_type` implies: the facts that live in a model's code and not in its config."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any
from unicodedata import normalize

from ropespec.spec.config.model import PARAMS
from ropespec.spec.validation import InputError


@dataclass(frozen=True)
class ModelType:
    """One row of model_types.toml. With only a name, it stands for the general rules."""

    name: str | None
    known: bool = False
    pairing: str = "half"
    window: str = "leading"  # MLA's is always trailing
    direction: str = "forward"
    output: str = "same"  # where the pairing is interleaved
    # "blocked" or "interleaved" M-RoPE, with its sections; "axial", "alternating" or "woven".
    axes: str | None = None
    sections: list[int] | None = None
    # The values of the top-level keys that a config leaves out.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # The rope block of a config that has none.
    block: Mapping[str, Any] = field(default_factory=dict)
    # The same for a model with a block for each layer type.
    layers: Mapping[str, Any] = field(default_factory=dict)
    # In an old-style config, each layer type's key for its base, and those that are scaled.
    base_keys: Mapping[str, str] = field(default_factory=dict)
    scaled: list[str] = field(default_factory=list)
    # Unless this key, the size of the window, is null, only this layer type is rotated.
    only_local: Mapping[str, str] = field(default_factory=dict)
    # The keys that this type's code reads although most do not, and the reverse.
    reads: list[str] = field(default_factory=list)
    ignores: list[str] = field(default_factory=list)
    # This type's own names for keys, and for rope types.
    spellings: Mapping[str, list[str]] = field(default_factory=dict)
    rope_types: Mapping[str, str] = field(default_factory=dict)
    # The values without which the model has no RoPE.
    requires: Mapping[str, Any] = field(default_factory=dict)
    # The keys that transformers saves in place of those that only this type has.
    needs: list[str] = field(default_factory=list)
    # The key that sets the softmax scale, or the scale itself. None is 1 / sqrt(head_dim).
    softmax_scale: str | float | None = None
    # False where the code gives each query head a key head, whatever the config says.
    grouped: bool = True
    # The key for the query heads of each key head, where that product is the number of heads.
    group_size_key: str | None = None
    # The layer types that have a multiple of num_key_value_heads.
    kv_factors: Mapping[str, int] = field(default_factory=dict)
    note: str | None = None

    @property
    def origin(self) -> str:
        if self.name == PARAMS:
            return PARAMS
        return f"model_type {self.name}" if self.known else "default"


@cache
def table() -> Mapping[str, Any]:
    return tomllib.loads(files(__package__).joinpath("model_types.toml").read_text("utf-8"))


@cache
def _rows() -> Mapping[str | None, Any]:
    return {**table()["types"], **table()["irregular_types"]}


def model_type(name: str | None, inside: str | None = None) -> ModelType:
    """`inside` is the multimodal type around this one, which may change its defaults."""
    name = table()["aliases"].get(name, name)
    if name not in _rows():
        refuse_by_type(name)
        _refuse_a_respelling(name)
        return ModelType(name)
    row = dict(_rows()[name])
    family = table()["families"][row.pop("family")] if "family" in row else {}
    row["defaults"] = row["defaults"] | table()["text_defaults"].get(inside, {})
    return ModelType(name, known=True, **(family | row))


def text_type(name: str | None) -> str | None:
    """The type of the language model inside a multimodal model, if `name` is one."""
    inner: str | None = table()["text_types"].get(name)
    return inner


def refuse_by_type(name: str | None) -> None:
    if name in table()["no_rope"]:
        raise InputError(f"model_type {name} has no RoPE")
    for group in table()["unsupported"]:
        if name in group["types"]:
            raise InputError(f"model_type {name} is not supported: {group['reason']}")


def _refuse_a_respelling(name: str | None) -> None:
    """Read as an unknown type, `GPT-J` would get the wrong pairing, and `GPT2` a RoPE."""
    if name and (meant := _names_by_letters().get(_letters(name))):
        raise InputError(f"unknown model_type {name!r}: did you mean {meant!r}?")


@cache
def _names_by_letters() -> Mapping[str, str]:
    unsupported = [name for group in table()["unsupported"] for name in group["types"]]
    names = [
        *map(str, _rows()),
        *table()["aliases"],
        *table()["text_types"],
        *table()["no_rope"],
        *unsupported,
    ]
    return {_letters(name): name for name in names}


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, normalize("NFKC", name).lower()))
