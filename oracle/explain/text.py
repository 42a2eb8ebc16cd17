"""The explanation in words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields
from reprlib import Repr

from ropespec.oracle.explain import facts
from ropespec.spec.config import Layer, Model
from ropespec.spec.precision import BFLOAT16, FLOAT16, FLOAT32, PROFILES, Format
from ropespec.spec.rope import Rope
from ropespec.spec.validation import MAX_POSITION, printable

_ANGLE_FORMATS = (BFLOAT16, FLOAT16, Format("TF32", 11, -126), FLOAT32)
_ALWAYS_SHOWN = ("head_dim", "rotary_dim", "base", "pairing", "max_position_embeddings")

_brief = Repr()
_brief.maxtuple, _brief.maxother = 3, 60


def explanation(model: Model) -> str:
    lines = [model.name, *([f"source: {model.source}"] if model.source else [])]
    lines += [f"assumed: {assumption}" for assumption in model.assumptions]
    lines += [f"a part with its own RoPE: {part.name}" for part in model.parts.values()]
    for layer in model.layers:
        if layer.layer_type:
            lines += ["", f"== {layer.layer_type} layers =="]
        lines += ["", *_table([("parameter", "value", "from"), *_parameters(layer)])]
        lines += ["", *_spectrum(layer), "", *_precision(layer.rope), "", *_dialects(layer.rope)]
    return "\n".join(map(printable, lines))


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width)
        yield ("  " + "  ".join(cells)).rstrip()


def _parameters(layer: Layer) -> Iterator[tuple[str, str, str]]:
    rope, scaling = layer.rope, layer.rope.scaling
    values = {
        field.name: getattr(rope, field.name)
        for field in fields(rope)
        if field.name in _ALWAYS_SHOWN or getattr(rope, field.name) != field.default
    }
    values["scaling"] = scaling.rope_type
    values |= {field.name: getattr(scaling, field.name) for field in fields(scaling)}
    attention = {name: getattr(layer, name) for name in ("heads", "kv_heads", "softmax_scale")}
    values |= {name: value for name, value in attention.items() if value is not None}
    for name, value in values.items():
        shown = f"{value:,.12g}" if type(value) in (int, float) else _brief.repr(value).strip("'")
        yield name, "none" if value is None else shown, layer.origins.get(name, "default")


def _spectrum(layer: Layer) -> Iterator[str]:
    rope = layer.rope
    context, amplitude = facts.context_of(rope), facts.longest_spectrum(rope).amplitude
    yield f"Spectrum, for a call of {context:,} tokens. The amplitude is {amplitude:.6g}."
    if layer.softmax_scale is not None:
        factor = layer.softmax_scale * math.sqrt(rope.head_dim)
        yield f"Outside the rotation, the model multiplies the usual softmax scale by {factor:.6g}."
    rows = [("pairs", "axis" * bool(rope.axes), "treatment", "wavelength, in positions")]
    for band in facts.bands(rope):
        short, long = (f"{w:,.0f}" if w >= 100 else f"{w:.3g}" for w in band.wavelengths)
        wavelengths = "none" if math.isinf(band.wavelengths[0]) else f"{short} to {long}"
        rows.append((f"{band.first} to {band.last}", band.axis, band.treatment, wavelengths))
    yield from _table(rows)
    unfinished = int((facts.longest_spectrum(rope).omega * context < 2 * math.pi).sum())
    yield f"  {unfinished} of {rope.rotary_dim // 2} pairs make less than one turn in that call."


def _position(position: int | None) -> str:
    return "never" if position is None or position > MAX_POSITION else f"{position:,}"


def _precision(rope: Rope) -> Iterator[str]:
    yield "The first position, up to 2^31, at which each precision goes wrong."
    rows = [("angles held in", "a position is rounded", "an angle can be 0.1 radian off")]
    for format in _ANGLE_FORMATS:
        rounded, lost = facts.phase_lost_at(rope, format)
        rows.append((format.name, _position(rounded), _position(lost)))
    yield from _table(rows)
    yield ""
    vague = [(p.name, _position(facts.budget_vague_at(rope, p))) for p in PROFILES.values()]
    yield from _table([("profile", "the budget allows 0.1 radian"), *vague])


def _dialects(rope: Rope) -> Iterator[str]:
    differences = facts.dialect_differences(rope)
    if not any(differences.values()):
        yield "Every dialect agrees for this model."
        return
    yield f"Where other dialects differ from {rope.dialect} for this model."
    yield from _table(
        [
            ("" if rank else dialect, difference)
            for dialect, found in differences.items()
            for rank, difference in enumerate(found or ["agrees"])
        ]
    )
