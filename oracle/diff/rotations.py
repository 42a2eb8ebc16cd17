"""Compares the angles and the amplitude of two layers, however each file spells them.

Two frequencies are the same if they differ by no more than the budget allows a float32 kernel. A
stored table is held to the budget of a kernel that returns one, in every row.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from reprlib import repr as brief

import numpy as np
from numpy.typing import ArrayLike

from ropespec.oracle.angles import Angles, spectrum
from ropespec.oracle.diff.result import Difference
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.explain.facts import context_of
from ropespec.oracle.geometry import pairs_of
from ropespec.oracle.references.rotation import Tabulated
from ropespec.spec.budget.rounding import UNINFORMATIVE
from ropespec.spec.config import Layer
from ropespec.spec.config.tables import follows_its_table, table_format
from ropespec.spec.frequencies import float32_error
from ropespec.spec.precision import BFLOAT16, FLOAT16, FLOAT32, PROFILES
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import t_cos, t_sin
from ropespec.spec.scalings.base import Unscaled
from ropespec.spec.scalings.longrope import LongRope
from ropespec.spec.validation import MAX_PARAMETER, MAX_POSITION, InputError

# A file may round an amplitude, or the factor that gives it, to float32. A gain is then squared.
_ROUNDED = 4 * FLOAT32.roundoff


def compare_rotations(a: Layer, b: Layer) -> list[Difference]:
    if found := list(_geometry(a, b)):  # then no pair of one is a pair of the other
        return found
    found += _axes(a.rope, b.rope)
    if a.table or b.table:
        return [*found, *_tables(a, b)]
    return [*found, *_frequencies(a.rope, b.rope), *_amplitude(a.rope, b.rope)]


def compare_softmax_scales(a: Layer, b: Layer) -> Iterator[Difference]:
    ours, theirs = (layer.softmax_scale or layer.rope.head_dim**-0.5 for layer in (a, b))
    if not math.isclose(ours, theirs, rel_tol=_ROUNDED):
        cause = "MLA applies YaRN's gain to the softmax, and that gain was lost or changed"
        what = f"the softmax scale is {ours:.6g} in A and {theirs:.6g} in B"
        yield Difference("wrong-softmax-scale", cause, what, position=1)


def sees_whole_head(layer: Layer) -> bool:
    """An ONNX node may be handed the rotated channels alone."""
    return not layer.table or layer.rope.head_dim > layer.rope.rotary_dim


def _geometry(a: Layer, b: Layer) -> Iterator[Difference]:
    names = ["head_dim"] * (sees_whole_head(a) and sees_whole_head(b))
    for name in (*names, "rotary_dim", "xpos", "alibi"):
        ours, theirs = getattr(a.rope, name), getattr(b.rope, name)
        if ours != theirs:
            pairs = tuple(range(max(a.rope.rotary_dim, b.rope.rotary_dim) // 2))
            cause = {
                "head_dim": "the heads' width was changed, or these are different models",
                "rotary_dim": "a partial rotation was lost, added or changed",
            }.get(name, "they use different relatives of RoPE")
            what = f"{name} is {ours} in A and {theirs} in B"
            yield Difference(f"wrong-{name.replace('_', '-')}", cause, what, pairs, 1)
            return


def _axes(a: Rope, b: Rope) -> Iterator[Difference]:
    ours, theirs = (0 if (axis := pairs_of(rope).axis) is None else axis for rope in (a, b))
    if pairs := _where(np.not_equal(ours, theirs)):
        what = f"A has {a.axes or 'one axis'} and B has {b.axes or 'one axis'}"
        cause = "pairs follow other axes, which shows on images and not on text alone"
        yield Difference("wrong-axes", cause, what, pairs)


def _where(mask: ArrayLike) -> tuple[int, ...]:
    return tuple(np.flatnonzero(mask).tolist())


def _lengths(a: Rope, b: Rope, longest: int) -> list[int]:
    """The longest call in each stretch between the lengths at which a scaling switches."""
    switches = (rope.scaling.switch_length(rope) for rope in (a, b))
    return sorted({longest, *(switch for switch in switches if switch and switch < longest)})


def _frequencies(a: Rope, b: Rope) -> Iterator[Difference]:
    lengths = _lengths(a, b, max(context_of(a), context_of(b)))
    gaps = [(length, gap) for length in lengths if (gap := _gap(a, b, length)).any()]
    if not gaps:
        return
    length, gap = max(gaps, key=lambda each: each[1].max())
    pair, context = int(gap.argmax()), min(context_of(a), context_of(b))
    ours, theirs = (spectrum(rope, length).omega[pair] for rope in (a, b))
    what = f"pair {pair} turns by {ours:.6g} a position in A, and by {theirs:.6g} in B"
    if len(lengths) > 1:
        what += f", in a call of {length:,} tokens"
    position = math.ceil(UNINFORMATIVE / gap[pair])
    if position >= context:
        what += f"; within the context, of {context:,}, the gap stays under 0.1 radian"
    pairs = _where(np.any([gap for _, gap in gaps], axis=0))
    yield Difference(*_cause(a, b), what, pairs, position if position <= MAX_POSITION else None)


def _gap(a: Rope, b: Rope, length: int) -> Floats:
    """Between the frequencies, where it is more than rounding."""
    ours, theirs = spectrum(a, length).omega, spectrum(b, length).omega
    allowed = np.fmax(ours * float32_error(a, length), theirs * float32_error(b, length))
    # The largest divisor that can be stated stands for a pair that does not turn.
    return np.where(abs(ours - theirs) > allowed + 1 / MAX_PARAMETER, abs(ours - theirs), 0)


def _amplitude(a: Rope, b: Rope) -> Iterator[Difference]:
    ours, theirs = (spectrum(rope, context_of(rope)).amplitude for rope in (a, b))
    if not math.isclose(ours, theirs, rel_tol=_ROUNDED):
        what = f"the amplitude is {ours:.6g} in A and {theirs:.6g} in B"
        cause = "a scaling's attention factor was lost, added or changed"
        yield Difference("wrong-amplitude", cause, what, tuple(range(a.rotary_dim // 2)), 0)


def _cause(a: Rope, b: Rope) -> tuple[str, str]:
    """From the parameters that differ."""
    if rounded := _rounded_frequencies(a, b):
        return "low-precision-frequency", rounded
    types = a.scaling.rope_type, b.scaling.rope_type
    changes = [f"the base is {a.base:,.9g} in A and {b.base:,.9g} in B"] * (a.base != b.base)
    if _is_per_pair(a) or _is_per_pair(b):
        name = "B" if _is_per_pair(b) else "A"
        return "wrong-frequencies", f"{name}'s frequencies follow no named scaling"
    if types[0] != types[1] and Unscaled() in (a.scaling, b.scaling):
        has, lacks = ("A", "B") if b.scaling == Unscaled() else ("B", "A")
        lost = f"{lacks} lacks {has}'s {types[has == 'B']} scaling"
        return "lost-scaling", ", and ".join([lost, *changes])
    if types[0] != types[1]:
        changed = [f"the scaling is {types[0]} in A and {types[1]} in B"]
    else:
        changed = list(_changed_parameters(a, b))
    return "wrong-scaling" if changed else "wrong-base", ", and ".join([*changed, *changes])


def _is_per_pair(rope: Rope) -> bool:
    scaling = rope.scaling
    return isinstance(scaling, LongRope) and scaling.short_factor == scaling.long_factor


def _rounded_frequencies(a: Rope, b: Rope) -> str | None:
    """As when a model is cast to 16 bits before it is exported."""
    for name, rope, exact in (("B", b, a), ("A", a, b)):
        seen, meant = (spectrum(each, context_of(each)).omega for each in (rope, exact))
        turning = meant > 0
        for format in (BFLOAT16, FLOAT16):
            rounded = meant.astype(format.name).astype(np.float64)
            ours, theirs = ((each - rounded)[turning] / meant[turning] for each in (seen, meant))
            if 2 * np.linalg.norm(ours) < np.linalg.norm(theirs):
                return f"{name}'s frequencies were rounded to {format.name}, as by a cast"
    return None


def _changed_parameters(a: Rope, b: Rope) -> Iterator[str]:
    """Those that bear on the frequencies, as is seen by giving B the value that A has."""
    for name in (*vars(a.scaling), "max_position_embeddings", "dialect", "axes"):
        in_scaling = name in vars(a.scaling)
        ours, theirs = (getattr(rope.scaling if in_scaling else rope, name) for rope in (a, b))
        if ours == theirs:
            continue
        try:
            change = {"scaling": replace(b.scaling, **{name: ours})} if in_scaling else {name: ours}
            mended = replace(b, **change)
            lengths = _lengths(mended, b, max(context_of(a), context_of(b)))
            matters = any(_gap(mended, b, length).any() for length in lengths)
        except InputError:  # it cannot change on its own
            matters = True
        if matters:
            yield f"{name} is {brief(ours)} in A and {brief(theirs)} in B"


def _tables(a: Layer, b: Layer) -> Iterator[Difference]:
    tables = [layer.table[0] for layer in (a, b) if layer.table]
    shortest = min(tables, key=lambda table: table.rows)
    # A table has one axis, and holds what the other model does on text.
    rope = replace(a.rope if b.table else b.rope, axes=None, direction="forward")
    wrong = np.zeros(rope.rotary_dim // 2, np.bool_)
    seen, grave = [], []
    for length in _lengths(rope, rope, shortest.rows):
        for run in shortest.runs(length):
            gap, allowed = _table_gap(a, b, rope, run, length)
            outside = ~(gap <= allowed)
            wrong |= outside.any((0, 2))
            seen += [run[row] for row in _where(outside.any((1, 2)))[:1]]
            apart = outside & ~(gap < UNINFORMATIVE * spectrum(rope, length).amplitude)
            grave += [run[row] for row in _where(apart.any((1, 2)))[:1]]
    if not seen:
        return
    what = f"the stored table is beyond rounding from position {min(seen):,}"
    if not grave:
        what += f"; in its {shortest.rows:,} rows, the gap stays under 0.1"
    yield Difference(*_table_cause(a, b), what, _where(wrong), min(grave, default=None))


def _table_gap(a: Layer, b: Layer, rope: Rope, run: range, length: int) -> tuple[Floats, Floats]:
    """With the axes position, pair, and cosine or sine."""
    angles = Angles.at(rope, np.array([run], np.float64), length)
    sides, allowed = [], np.zeros(1)
    for layer in (a, b):
        format = table_format(*layer.table) if layer.table else FLOAT32
        entries = [Tabulated(angles, entry, "compact", format) for entry in (t_cos, t_sin)]
        if not layer.table:
            sides.append(np.stack([entry.value[0, 0] for entry in entries], -1))
            continue
        cos, sin = (tensor.read(run) for tensor in layer.table)
        sides.append(np.stack([cos, -sin if layer.rope.direction == "reverse" else sin], -1))
        budgets = [entry.bounds(PROFILES["storage-table"]).budget[0, 0] for entry in entries]
        allowed = allowed + np.stack(budgets, -1)
    return abs(sides[0] - sides[1]), allowed


def _table_cause(a: Layer, b: Layer) -> tuple[str, str]:
    """From the parameters that were fitted to the table, if they are not the other model's."""
    fitted = [replace(layer.rope, axes=None) for layer in (a, b)]
    if all(follows_its_table(layer.rope, *layer.table) for layer in (a, b) if layer.table):
        for difference in (*_frequencies(*fitted), *_amplitude(*fitted)):
            return difference.id, difference.cause
    return (
        "irregular-table",
        "the table's angles are not a frequency times the position, as when they were formed in "
        "16 bits, or the positions are offset",
    )
