"""What every scaling has in common, and the dialects in which engines read them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Protocol

from ropespec.spec.clause import Clause, Values
from ropespec.spec.notation import integer, real

s = real("s", "the scaling factor")
L = integer("L", "the original context length")
M = integer("M", "max_position_embeddings")
n = integer("n", "the largest position in the call, plus one")
A_given = real("A_given", "attention_factor, or 0 if the config has none")

# Each dialect, and the release that it follows. tests/releases/ runs that release's own code.
DIALECTS = {
    "transformers": "transformers 5.27, without its memory of earlier calls",
    "vllm": "vLLM 0.36",
    "vllm-deepseek": "the deepseek_yarn of vLLM 0.36 and SGLang 1.0",
    "sglang": "SGLang 1.0",
    "ggml": "ggml 1.0",
    "yarn-paper": "the YaRN paper (Peng et al., 2023)",
}


class RopeParameters(Protocol):
    """What a scaling reads of the `Rope` that holds it."""

    @property
    def head_dim(self) -> int: ...
    @property
    def rotary_dim(self) -> int: ...
    @property
    def max_position_embeddings(self) -> int | None: ...
    @property
    def dialect(self) -> str: ...
    def context(self, needed_by: str) -> int: ...


@dataclass(frozen=True)
class Scaling:
    """A scaling overrides `omega` and perhaps `A`. Its fields are its keys in config.json."""

    rope_type: ClassVar[str]
    # The scaling as transformers reads it, with its part of the budget.
    clauses: ClassVar[tuple[Clause, ...]] = ()
    # Whether an engine may derive any of its numbers from max_position_embeddings.
    reads_context: ClassVar[bool] = False
    # The clauses that another dialect lays over those.
    dialects: ClassVar[Mapping[str, tuple[Clause, ...]]] = {}

    def values(self, rope: RopeParameters) -> Values:
        """The clauses' parameters. Raises if the scaling does not fit `rope`."""
        return {}

    def switch_length(self, rope: RopeParameters) -> int | None:
        """The call length past which the frequencies may change, if there is one."""
        return None

    def served_length(self, rope: RopeParameters) -> int | None:
        """The longest call that the model is meant for, if that is known."""
        return rope.max_position_embeddings

    def to_config(self, rope: RopeParameters) -> dict[str, Any]:
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        keys = {k: list(v) if isinstance(v, tuple) else v for k, v in given.items()}
        return {"rope_type": self.rope_type, **keys}


@dataclass(frozen=True)
class Unscaled(Scaling):
    rope_type = "default"
