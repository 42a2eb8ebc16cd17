"""Looking keys up, while recording where each value came from and what was assumed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from reprlib import repr as brief
from typing import Any, TypeVar

from ropespec.spec.config.model_types import ModelType
from ropespec.spec.validation import InputError

T = TypeVar("T")

# The top-level keys that mean the same, under the usual one.
SPELLINGS = {
    "rope_theta": (
        "rope_theta",
        "rotary_emb_base",
        "rotary_embedding_base",
        "attn_config.rope_theta",
    ),
    "partial_rotary_factor": (
        "partial_rotary_factor",
        "rotary_pct",
        "rope_pct",
        "rotary_emb_fraction",
    ),
    "rope_interleave": ("rope_interleave", "rope_interleaved", "rotary_emb_interleaved"),
    "head_dim": ("head_dim", "attention_head_dim", "kv_channels"),
    "hidden_size": ("hidden_size", "n_embd", "d_model"),
    "num_attention_heads": ("num_attention_heads", "n_head", "n_heads", "num_heads"),
    "num_key_value_heads": (
        "num_key_value_heads",
        "num_kv_heads",
        "n_kv_heads",
        "n_head_kv",
        "attn_config.kv_n_heads",
    ),
    "max_position_embeddings": ("max_position_embeddings", "n_positions", "max_seq_len"),
}


@dataclass(frozen=True)
class ConfigValue:
    value: Any
    origin: str
    stated: bool = True  # by the config, and not by a default

    def __str__(self) -> str:
        return f"{self.origin} = {brief(self.value)}"


Keys = Mapping[str, ConfigValue]


def stated_keys(values: Mapping[str, Any], prefix: str) -> dict[str, ConfigValue]:
    """A value that was moved here from another key keeps its origin."""
    return {
        key: value if isinstance(value, ConfigValue) else ConfigValue(value, prefix + key)
        for key, value in values.items()
    }


def default_keys(values: Mapping[str, Any], kind: ModelType) -> dict[str, ConfigValue]:
    return {key: ConfigValue(value, kind.origin, stated=False) for key, value in values.items()}


def agreed(keys: Keys, names: Iterable[str]) -> ConfigValue | None:
    """The value under any of these names. Nulls do not count, and the rest must agree."""
    found = [keys[name] for name in names if name in keys and keys[name].value is not None]
    for other in found[1:]:
        if other.value != found[0].value:
            raise InputError(f"{found[0]} and {other} disagree")
    return found[0] if found else None


@dataclass(frozen=True)
class Reading:
    """The keys that one layer type sees, and the record of reading them."""

    kind: ModelType
    top: Keys
    block: Keys
    assumptions: list[str]
    layer_type: str | None = None
    origins: dict[str, str] = field(default_factory=dict)

    def at_top(self, key: str) -> ConfigValue | None:
        """A top-level key in any spelling, else its type's default. A null cancels the default."""
        names = self.kind.spellings.get(key) or SPELLINGS.get(key, (key,))
        if any(name in self.top for name in names):
            return agreed(self.top, sorted(names, key=lambda name: name in self.kind.ignores))
        return default_keys(self.kind.defaults, self.kind).get(key)

    def in_block(self, *names: str) -> ConfigValue | None:
        return agreed(self.block, names)

    def prefer(self, winner: ConfigValue | None, loser: ConfigValue | None) -> ConfigValue | None:
        if winner and loser and loser.stated and winner.value != loser.value:
            self.assume(f"{winner} overrides {loser}.")
        return winner or loser

    def inner_or_top(self, key: str, outer: ConfigValue | None) -> ConfigValue | None:
        """The block's value wins, unless it is only a default and the top level states one."""
        inner = self.in_block(key)
        if inner and outer and outer.stated and not inner.stated:
            if inner.value != outer.value:
                self.taken_at_its_word(outer)
            return outer
        return self.prefer(inner, outer)

    def use(self, key: str, entry: ConfigValue) -> Any:
        """The entry's value, with a record of it if it is a default."""
        if not entry.stated:
            where = f" for {self.layer_type}" if self.layer_type else ""
            whose = f"{self.kind.name}'s default" if self.kind.known else "the usual default"
            self.assume(f"{key} is not given{where}, so {whose}, {entry.value}, was used.")
        return entry.value

    def record(self, parameter: str, value: T, origin: str) -> T:
        self.origins[parameter] = origin
        return value

    def assume(self, sentence: str) -> None:
        self.assumptions.append(sentence)

    def taken_at_its_word(self, entry: ConfigValue) -> None:
        """For a key that changes the rotation, and that a known type's code would pass over."""
        if self.kind.known and entry.stated:
            self.assume(f"{entry} was followed, although {self.kind.name}'s code ignores it.")

    def note_if_unread(self, entry: ConfigValue) -> None:
        """The same, for a key that only some types read."""
        key = entry.origin.rpartition(".")[2]
        if key not in self.kind.reads or (key in self.kind.ignores and entry is self.top.get(key)):
            self.taken_at_its_word(entry)
