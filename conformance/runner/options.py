"""`RunOptions`: the options of a run."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ropespec.spec.validation import InputError, whole

if TYPE_CHECKING:
    from ropespec.spec.config import Model

ModelSource = Mapping[str, Any] | str | os.PathLike[str]

_DECLARATIONS = ("head_dims", "max_tokens", "max_batch", "max_position", "converted_weights")


@dataclass(frozen=True)
class RunOptions:
    model: ModelSource | None = None
    select: str | None = None
    thorough: bool = False
    vectors: Path | None = None
    fuzz: int = 0
    # These replace what the kernel declares, for a function that is called through a preset.
    head_dims: Sequence[int] | None = None
    max_tokens: int | None = None
    max_batch: int | None = None
    max_position: int | None = None
    converted_weights: bool | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        whole("fuzz", self.fuzz, low=0)
        if self.vectors and (self.model is not None or self.thorough or self.fuzz):
            raise InputError("stored vectors fix the cases: drop --model, --thorough and --fuzz")

    def read_model(self) -> "Model | None":
        if self.model is None:
            return None
        from ropespec.spec.config.reader import read_model  # which is slow to load

        return read_model(self.model)

    @property
    def declarations(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in _DECLARATIONS}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def flags(self) -> str:
        """Those that a command needs in order to find the same cases."""
        model = "CONFIG" if isinstance(self.model, Mapping) else self.model
        named = {"--model": model, "--vectors": self.vectors, "--device": self.device}
        words = [word for flag, value in named.items() if value for word in (flag, str(value))]
        for name, value in self.declarations.items():
            flag = f"--{name.replace('_', '-')}"
            numbers = ",".join(map(str, value)) if isinstance(value, Sequence) else str(value)
            words += [flag] * value if isinstance(value, bool) else [flag, numbers]
        return "".join(f" {shlex.quote(word)}" for word in words) + " --thorough" * self.thorough
