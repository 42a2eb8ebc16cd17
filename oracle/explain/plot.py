"""The explanation as a picture: a row of three charts for each layer type."""

import io
import math
from typing import Any

import numpy as np

from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.explain import facts
from ropespec.spec.budget.rounding import UNINFORMATIVE
from ropespec.spec.config import Model
from ropespec.spec.precision import BFLOAT16, FLOAT16, FLOAT32, PROFILES
from ropespec.spec.rope import Rope
from ropespec.spec.validation import InputError, printable

_BEFORE = {"color": "0.6", "label": "before scaling"}
_BUDGETS = (
    ("storage", BFLOAT16),
    ("storage", FLOAT16),
    ("storage", FLOAT32),
    ("exact-angle", FLOAT32),
)


def picture(model: Model, format: str) -> bytes:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError('--plot needs matplotlib: pip install ".[plot]" in a clone') from None
    figure = Figure(figsize=(15, 4.2 * len(model.layers) + 0.3), layout="constrained")
    for layer, row in zip(
        model.layers, figure.subfigures(len(model.layers), squeeze=False).flat, strict=True
    ):
        name = model.name + (f", {layer.layer_type} layers" if layer.layer_type else "")
        row.suptitle(printable(name), fontweight="bold", parse_math=False)
        for chart, axes in zip((_spectrum, _score, _budget), row.subplots(1, 3), strict=True):
            chart(axes, layer.rope)
            axes.grid(alpha=0.25)
    drawn = io.BytesIO()
    try:
        figure.savefig(drawn, dpi=100, format=format)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot draw the plot: {error}") from None
    return drawn.getvalue()


def _versions(rope: Rope) -> list[tuple[Rope, dict[str, str]]]:
    if rope == facts.unscaled(rope):
        return [(rope, {"label": "no scaling"})]
    return [(facts.unscaled(rope), _BEFORE), (rope, {"label": f"after {rope.scaling.rope_type}"})]


def _positions(rope: Rope) -> Floats:
    return np.unique(np.rint(np.geomspace(1, facts.context_of(rope), 500)))


def _spectrum(axes: Any, rope: Rope) -> None:
    for version, style in _versions(rope):
        omega = facts.longest_spectrum(version).omega
        angles = np.flatnonzero(omega)
        axes.plot(angles, 2 * math.pi / omega[angles], ".", **style)
    axes.axhline(facts.context_of(rope), color="black", linestyle=":", label="context")
    axes.set(title="Spectrum", xlabel="pair", ylabel="wavelength, in positions", yscale="log")
    axes.legend(loc="lower right")


def _score(axes: Any, rope: Rope) -> None:
    distances = _positions(rope)
    for version, style in _versions(rope):
        axes.plot(distances, facts.score_curve(version, distances), linewidth=1, **style)
    title = "Score of equal q and k, with all channels alike"
    axes.set(title=title, xlabel="distance", ylabel="score over that at distance 0", xscale="log")
    axes.legend(loc="lower left")


def _budget(axes: Any, rope: Rope) -> None:
    positions = _positions(rope)
    for profile, format in _BUDGETS:
        curve = facts.budget_curve(rope, positions, PROFILES[profile], format)
        axes.loglog(positions, curve, linewidth=1, label=f"{profile}, {format.name} data")
    axes.axhline(UNINFORMATIVE, color="black", linestyle=":", label="uninformative")
    axes.set(title="Error budget", xlabel="position", ylabel="largest budget, for pairs of norm 1")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.08), fontsize="small")
