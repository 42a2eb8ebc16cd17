"""The configs that ship with ropespec."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any


@dataclass(frozen=True)
class Preset:
    source: str
    config: Mapping[str, Any]


@cache
def presets() -> Mapping[str, Preset]:
    table = tomllib.loads(files(__package__).joinpath("presets.toml").read_text("utf-8"))
    return {name: Preset(**entry) for name, entry in table.items()}


def preset_names() -> tuple[str, ...]:
    return tuple(presets())
