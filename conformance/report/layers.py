"""The map of an audited model's layers: a letter for each, and what the letters mean."""

from collections.abc import Sequence
from itertools import groupby

from ropespec.conformance.report.model import LayerResult

_LEGEND = {
    "r": "rotated as the config says",
    "n": "not rotated, as the config says",
    ".": "without self-attention",
    "X": "wrong",
    "?": "undecided",
}


def layer_map(layers: Sequence[LayerResult]) -> list[tuple[str, str]]:
    if not layers:
        return []
    letters = "".join(map(_letter, layers))
    lines = [("layers", " ".join(letters[at : at + 10] for at in range(0, len(letters), 10)))]
    for letter, meaning in _LEGEND.items():
        if numbers := [layer.number for layer in layers if _letter(layer) == letter]:
            lines.append((f"layer {letter}", f"{meaning}: {_runs(numbers)}"))
    return lines


def _letter(layer: LayerResult) -> str:
    if layer.verdict != "pass":
        return "X" if layer.verdict == "fail" else "?"
    return {True: "r", False: "n", None: "."}[layer.rotates]


def _runs(numbers: Sequence[int]) -> str:
    groups = groupby(enumerate(numbers), lambda ranked: ranked[1] - ranked[0])
    runs = ([number for _, number in group] for _, group in groups)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
