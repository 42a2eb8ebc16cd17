"""Reading the widths, the conventions and the axes: which channels turn, and by which position."""

from dataclasses import fields
from reprlib import repr as brief
from typing import Any

from ropespec.spec.axes import AlternatingAxes, Axes, Axial, MRope
from ropespec.spec.config.reading import ConfigValue, Reading
from ropespec.spec.rope import CONVENTIONS
from ropespec.spec.validation import MAX_WIDTH, InputError, flag, number, one_of, whole
from ropespec.spec.woven_axes import WovenAxes
from ropespec.spec.xpos import XPos

_FRACTION = "partial_rotary_factor"
_TWO_AXES = {"alternating": AlternatingAxes(), "woven": WovenAxes()}


def is_mla(reading: Reading) -> bool:
    return reading.at_top("qk_rope_head_dim") is not None


def read_widths(reading: Reading, spans_head: bool) -> tuple[int, int]:
    """The head's width and the rotated width. Proportional RoPE's pairs span the head."""
    if is_mla(reading):
        head, rotated = _mla_widths(reading)
    else:
        head = _head(reading)
        rotated = _rotated(reading, head, spans_head)
    head_dim = whole(head.origin, head.value, 2, MAX_WIDTH)
    rotary_dim = whole(f"the rotated width, from {rotated.origin},", rotated.value, 2, head_dim)
    if rotary_dim % 2:
        raise InputError(
            f"channels turn in pairs, but {rotated.origin} gives an odd width, {rotary_dim}"
        )
    reading.origins.update(head_dim=head.origin, rotary_dim=rotated.origin)
    return head_dim, rotary_dim


def _size(reading: Reading, key: str, low: int = 1) -> ConfigValue | None:
    entry = reading.at_top(key)
    return entry and ConfigValue(whole(entry.origin, reading.use(key, entry), low), entry.origin)


def _head(reading: Reading) -> ConfigValue:
    if head := _size(reading, "head_dim"):
        return head
    hidden, heads = _size(reading, "hidden_size"), _size(reading, "num_attention_heads")
    if not hidden or not heads:
        raise InputError("the config needs head_dim, or hidden_size and num_attention_heads")
    if hidden.value % heads.value:
        reading.assume(f"{heads} does not divide {hidden}, so the head's width was rounded down.")
    origins = dict.fromkeys([hidden.origin, heads.origin])
    return ConfigValue(hidden.value // heads.value, " / ".join(origins))


def _fraction(reading: Reading) -> ConfigValue | None:
    entry = reading.inner_or_top(_FRACTION, reading.at_top(_FRACTION))
    if entry:
        number(entry.origin, entry.value, 0, 1)
    return entry


def _rotated(reading: Reading, head: ConfigValue, spans_head: bool) -> ConfigValue:
    fraction = None if spans_head else _fraction(reading)
    width = reading.at_top("rotary_dim")
    if fraction and width and fraction.stated and width.stated:
        if width.value != int(head.value * fraction.value):
            raise InputError(f"{width} and {fraction} disagree for a head of {head.value}")
        if width.value != head.value and "rotary_dim" not in reading.kind.reads:
            reading.note_if_unread(fraction)
        return width
    if width and not (fraction and fraction.stated):
        if width.value != head.value:
            reading.note_if_unread(width)
        return ConfigValue(reading.use("rotary_dim", width), width.origin)
    if fraction is None:
        return head
    if fraction.value != reading.kind.defaults.get(_FRACTION, 1):
        reading.note_if_unread(fraction)
    return ConfigValue(int(head.value * reading.use(_FRACTION, fraction)), fraction.origin)


def _mla_widths(reading: Reading) -> tuple[ConfigValue, ConfigValue]:
    rotated = _size(reading, "qk_rope_head_dim")
    passed = _size(reading, "qk_nope_head_dim", low=0)
    if not rotated or not passed:
        raise InputError("qk_rope_head_dim needs qk_nope_head_dim beside it")
    if "qk_rope_head_dim" not in {*reading.kind.defaults, *reading.kind.reads}:
        reading.taken_at_its_word(rotated)
    origins = dict.fromkeys([passed.origin, rotated.origin])
    head = ConfigValue(passed.value + rotated.value, " + ".join(origins))
    # MLA configs measure the fraction against the rotated part, or against the whole head.
    fraction, width = _fraction(reading), reading.at_top("rotary_dim")
    wholes = [head, *filter(None, [_size(reading, "head_dim")])]
    if (
        fraction
        and fraction.value != 1
        and all(int(w.value * fraction.value) != rotated.value for w in wholes)
    ):
        raise InputError(f"{rotated} and {fraction} disagree")
    if width and width.value != rotated.value:
        raise InputError(f"{rotated} and {width} disagree")
    return head, rotated


def read_conventions(reading: Reading) -> dict[str, Any]:
    kind = reading.kind
    pairing = _pairing(reading)
    implied = {
        "window": ConfigValue("trailing", reading.origins["rotary_dim"])
        if is_mla(reading)
        else ConfigValue(kind.window, kind.origin),
        "direction": ConfigValue(kind.direction, kind.origin),
        "output": ConfigValue(
            kind.output if pairing.value == "interleaved" else "same", kind.origin
        ),
    }
    conventions = {}
    for name, choices in CONVENTIONS.items():
        stated = pairing if name == "pairing" else reading.at_top(f"rope_{name}")
        entry = stated or implied.get(name) or ConfigValue(choices[0], "default")
        choice = one_of(entry.origin, entry.value, choices)
        conventions[name] = reading.record(name, choice, entry.origin)
    return conventions


def _pairing(reading: Reading) -> ConfigValue:
    kind = reading.kind
    entry = reading.at_top("rope_interleave")
    if "rope_interleave" in kind.reads:  # a null is refused: transformers takes it for false
        entry = entry or reading.top.get("rope_interleave")
    if entry:
        pairing = "interleaved" if flag(entry.origin, entry.value) else "half"
        if pairing != kind.pairing:
            reading.note_if_unread(entry)
        return ConfigValue(pairing, entry.origin)
    if kind.known:
        return ConfigValue(kind.pairing, kind.origin)
    # DeepSeek's MLA and FLUX, whose keys these are, both interleave.
    pairing = "interleaved" if is_mla(reading) or reading.at_top("axes_dims_rope") else "half"
    reading.assume(f"rope_interleave is not given, so the {pairing} pairing was assumed.")
    return ConfigValue(pairing, "default")


def read_axes(reading: Reading, rotary_dim: int) -> Axes | None:
    found = [*_mrope(reading), *_axial(reading, rotary_dim), *_alternating(reading)]
    if len(found) > 1:
        raise InputError(f"{found[0][1]} and {found[1][1]} give different axes")
    return reading.record("axes", *found[0]) if found else reading.record("axes", None, "default")


def _typed(reading: Reading, rope_type: str) -> ConfigValue | None:
    entries = (reading.in_block(key) for key in ("rope_type", "type"))
    return next((entry for entry in entries if entry and entry.value == rope_type), None)


def _mrope(reading: Reading) -> list[tuple[Axes, str]]:
    kind = reading.kind
    style = reading.in_block("mrope_interleaved", "interleaved")
    sections = reading.in_block("mrope_section") or reading.at_top("mrope_section")
    if sections and not kind.sections:
        reading.taken_at_its_word(sections)
    elif not sections and kind.sections:
        sections = ConfigValue(kind.sections, kind.origin, stated=False)
    if sections is None:
        if orphan := _typed(reading, "mrope") or (style if style and style.value else None):
            raise InputError(f"{orphan} needs mrope_section beside it")
        return []
    interleaved = kind.axes == "interleaved"
    if style and flag(style.origin, style.value) != interleaved:
        interleaved = not interleaved
        reading.taken_at_its_word(style)
    elif not style and not kind.sections:
        reading.assume("mrope_interleaved is not given, so each axis takes a block of pairs.")
    return [(MRope(reading.use("mrope_section", sections), interleaved), sections.origin)]


def _axial(reading: Reading, rotary_dim: int) -> list[tuple[Axes, str]]:
    kind = reading.kind
    if widths := reading.inner_or_top("axes_dims_rope", reading.at_top("axes_dims_rope")):
        return [(Axial(reading.use("axes_dims_rope", widths)), widths.origin)]
    typed = _typed(reading, "axial")
    if kind.axes in _TWO_AXES or not (typed or kind.axes == "axial"):
        return []
    if typed and kind.axes != "axial":
        reading.assume(f"{typed} was read as in Qwen-VL: half of the pairs on each of two axes.")
    return [(Axial((rotary_dim // 2, rotary_dim // 2)), typed.origin if typed else kind.origin)]


def _alternating(reading: Reading) -> list[tuple[Axes, str]]:
    found: list[tuple[Axes, str]] = []
    for name, axes in _TWO_AXES.items():
        entry = reading.in_block(f"axes_{name}")
        if entry and flag(entry.origin, entry.value):
            found.append((axes, entry.origin))
        elif reading.kind.axes == name:
            found.append((axes, reading.kind.origin))
    return found


def read_xpos(reading: Reading) -> XPos | None:
    entry = reading.at_top("rope_xpos")
    if entry is None:
        return reading.record("xpos", None, "default")
    if not isinstance(entry.value, dict):
        raise InputError(f"{entry.origin} must be an object or null, not {brief(entry.value)}")
    for key in entry.value:
        one_of(f"key in {entry.origin},", key, [field.name for field in fields(XPos)])
    return reading.record("xpos", XPos(**entry.value), entry.origin)
