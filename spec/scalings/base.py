"""What every scaling has in common, and the dialects in which engines read them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ropespec.spec.clause import Clause, Values
from ropespec.spec.notation import integer, real

if TYPE_CHECKING:
    from ropespec.spec.rope import Rope

s = real("s", "the scaling factor")
L = integer("L", "the original context length")
M = integer("M", "max_position_embeddings")
n = integer("n", "the largest position in the call, plus one")
A_given = real("A_given", "attention_factor, or 0 if the config has none")

# Each dialect, and the source that it was read from.
DIALECTS = {
    "transformers": "transformers 5.27, without its memory of earlier calls",
    "vllm": "vLLM 0.35",
    "vllm-deepseek": "vLLM 0.35, with its DeepSeek class for YaRN",
    "sglang": "SGLang 1.0",
    "ggml": "ggml, August 2026",
    "yarn-paper": "the YaRN paper (Peng et al., 2023)",
}


@dataclass(frozen=True)
class Scaling:
    """A scaling overrides `omega` and perhaps `A`. Its fields are its keys in config.json."""

    rope_type: ClassVar[str]
    # The scaling as transformers reads it, with its part of the budget.
    clauses: ClassVar[tuple[Clause, ...]] = ()
    # The clauses that another dialect lays over those.
    dialects: ClassVar[Mapping[str, tuple[Clause, ...]]] = {}

    def values(self, rope: "Rope") -> Values:
        """The clauses' parameters. Raises if the scaling does not fit `rope`."""
        return {}

    def switch_length(self, rope: "Rope") -> int | None:
        """The call length past which the frequencies may change, if there is one."""
        return None

    def served_length(self, rope: "Rope") -> int | None:
        """The longest call that the model is meant for, if that is known."""
        return rope.max_position_embeddings

    def to_config(self, rope: "Rope") -> dict[str, Any]:
        keys = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}
        return {"rope_type": self.rope_type, **keys}


@dataclass(frozen=True)
class Unscaled(Scaling):
    rope_type = "default"
