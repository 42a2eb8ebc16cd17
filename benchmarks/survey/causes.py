"""The faults that the survey's failures have been traced to. Each has a reproducer of its name."""

from collections.abc import Callable
from dataclasses import dataclass

from survey.rows import Result, Row


@dataclass(frozen=True)
class Cause:
    name: str
    text: str
    explains: Callable[[Row, Result], bool]


def _scaling(result: Result) -> str:
    return result.case.rope.scaling.rope_type


def _raised(result: Result, words: str) -> bool:
    return result.finding.status == "crash" and words in result.finding.message


# A failure goes to the first that explains it.
CAUSES = (
    Cause(
        "cast",
        "`.to(torch.bfloat16)` or `.half()` on the module, or on its model, rounds the frequency "
        "buffer, and the error in the angle grows with the position. Building the model with "
        "`dtype=torch.bfloat16` does not.",
        lambda row, result: result.passes_afresh and result.case.probe.conditions.mode == "cast",
    ),
    Cause(
        "dynamic_memory",
        "Dynamic NTK keeps the base of its longest call until one is shorter than the trained "
        "length, so a result depends on earlier requests.",
        lambda row, result: (
            result.passes_afresh and _scaling(result) == "dynamic" and bool(result.case.before)
        ),
    ),
    Cause(
        "null_head_dim",
        "Where the config leaves `head_dim` as `None`, the module cannot be built under dynamic "
        "NTK, YaRN or LongRoPE. The other types derive the width.",
        lambda row, result: _raised(result, "for *: 'NoneType' and 'float'"),
    ),
    Cause(
        "nested_truncate",
        "YaRN reads `truncate` at the top of `rope_parameters`, so it is ignored in a block for "
        "one layer type.",
        lambda row, result: (
            "def forward(self, x, position_ids, layer_type" in row.source.code
            and _scaling(result) == "yarn"
            and result.passes_with(truncate=True)
        ),
    ),
    Cause(
        "zero_tokens",
        "A call with no tokens raises.",
        lambda row, result: _raised(result, "RuntimeError") and not result.case.probe.tokens,
    ),
    Cause(
        "phimoe_short_factors",
        "PhiMoE recomputes its frequencies without the call's length, so LongRoPE keeps the short "
        "factors past the original context.",
        lambda row, result: (
            row.source.model == "phimoe"
            and _scaling(result) == "longrope"
            and result.passes_with(long_factor=result.case.rope.scaling.short_factor)
        ),
    ),
    Cause(
        "phimoe_missing_key",
        "PhiMoE's config accepts linear and dynamic scaling, and its `forward` then needs a key "
        "that those types do not have.",
        lambda row, result: (
            row.source.model == "phimoe"
            and _raised(result, "KeyError: 'original_max_position_embeddings'")
        ),
    ),
    Cause(
        "unread_rotary_dim",
        "MiniMax-M3-VL's config has `rotary_dim` 64, which no code reads: all 128 channels turn.",
        lambda row, result: (
            row.source.model == "minimax_m3_vl" and "has shape" in result.finding.message
        ),
    ),
)
UNTRACED = "untraced"


def causes_of(row: Row) -> list[str]:
    found = {
        next((cause.name for cause in CAUSES if cause.explains(row, result)), UNTRACED)
        for result in row.failures
    }
    return [name for name in (*(cause.name for cause in CAUSES), UNTRACED) if name in found]
