"""Alters each formula of the spec. A reference value must differ, or a theorem be refuted."""

from dataclasses import replace
from functools import partial
from math import hypot

import by_hand
import by_hand_fused
import exact
import mpmath
import numpy as np
import pytest
from by_hand import Machine

import ropespec
from ropespec import AlternatingAxes, Axial, Dynamic, Linear, Llama3, MRope, Ntk, Rope, XPos, Yarn
from ropespec.oracle import angles, geometry
from ropespec.oracle.angles import Angles
from ropespec.oracle.cases.settings import SETTINGS
from ropespec.oracle.references.attention import Attended
from ropespec.oracle.references.attention_gradient import gradients_of
from ropespec.oracle.references.chain import RotatedAfter
from ropespec.oracle.references.rotation import Rotated, Tabulated
from ropespec.proofs.catalogue import THEOREMS, about
from ropespec.proofs.prove import prove
from ropespec.spec.budget.nearest import NEAREST
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.precision import FORMATS, PROFILES
from ropespec.spec.rotation import ROTATION, sigma, t_cos, t_sin, u, u_out, v
from ropespec.spec.storage.addressing import block_hash

MACHINES = [
    Machine("float16", "fast-math"),
    Machine("float64", "fp32"),
    Machine("float64", "storage"),
]
MACHINES += [Machine("bfloat16", "exact-angle"), Machine("float32", "fast-math")]
SCALED = [None, Linear(3), Ntk(4), Dynamic(2), Yarn(4, 512, truncate=False), Llama3(8, 512, 1, 40)]
BUDGETED = [Rope(8, max_position_embeddings=99, **({"scaling": s} if s else {})) for s in SCALED]
BUDGETED += [Rope(8, scaling=Ntk(4), dialect="vllm"), Rope(8, xpos=XPos(centre=7))]
AXES = [MRope((2, 3, 1)), MRope((3, 2, 1), True), Axial((4, 6, 2)), AlternatingAxes()]
AXES += [MRope((1, 0, 3, 2)), MRope((3, 1, 2, 0), True), Axial((2, 4, 2, 4))]
EVALUATED = [
    *(
        replace(s.rope, dialect=d)
        for s in SETTINGS
        for d in ("transformers", *s.rope.scaling.dialects)
        if s.rope.head_dim <= 64
    ),
    *(Rope(12, axes=axes) for axes in AXES),
    Rope(12, axes=ropespec.WovenAxes()),
    Rope(8, xpos=XPos()),
    Rope(
        9,
        99,
        "interleaved",
        rotary_dim=6,
        window="trailing",
        direction="reverse",
        output="deinterleaved",
    ),
]
ATTENDING = [Rope(4), Rope(4, alibi=True), Rope(4, causal=False, softmax_scale=0.3)]
FUSED = ("budget.steps", "budget.qk-norm", "budget.code", "budget.scale")
LEFT_TO_THEOREMS = ("qk-norm", "quantised", "cache.", "positions.context-parallel")
DATA = np.array([0.75, -0.3125, 2.0**-15, 0.5, 0.4375, 1.25, -(2.0**-13), 0.0])


def close(ours, theirs):
    return np.allclose(ours, np.array(theirs, float), rtol=1e-11, atol=0)


@mpmath.workdps(40)
def values_agree(rope):
    x, last = np.cos(np.arange(rope.head_dim)), (rope.scaling.switch_length(rope) or 900) + 1
    for position in (
        ([[last], [5], [77], [31]][: len(rope.axes.pairs(12))],) if rope.axes else ([last], [9])
    ):
        ours = ropespec.rotate(x[None, None], position, rope, "thd")[0, 0]
        where = np.ravel(position) if rope.axes else position[0]
        if not close(ours, exact.rotated(rope.to_config(), x, where, np.max(position) + 1)):
            return False
    return True


def at(*positions):
    return np.array([positions], float)


def bounds_of(machine, kind, *arguments):
    return kind(*arguments, FORMATS[machine.dtype]).bounds(PROFILES[machine.profile])


@mpmath.workdps(40)
def budgets_agree(rope, machine):
    config, call = rope.to_config(), Angles.at(rope, at(300))
    whole = bounds_of(machine, Rotated, call, DATA.reshape(1, 1, 1, 8))
    tabled = bounds_of(machine, Tabulated, call, t_cos, "compact")
    ours, theirs = [], []
    for pair in range(4):
        cos, sin = map(float, exact.entry(config, pair, 300, 301))
        angle = 300 * float(exact.frequency(config, pair, 301))
        drift = angle * by_hand.compounded(by_hand.kappa(machine, config, pair, 301) * machine.u)
        amplitude = by_hand.amplitude_errors(machine, config, 300, hypot(cos, sin))
        ours += [*whole.budget.flat[[pair, pair + 4]], whole.norm_budget.flat[pair]]
        theirs += by_hand.rotation(machine, *DATA[pair::4], cos, sin, drift, amplitude)
        if machine.profile != "exact-angle":
            ours.append(tabled.budget.flat[pair])
            theirs.append(by_hand.rotation(machine, 1, 0, cos, sin, drift, amplitude, True)[0])
    return close(ours, theirs)


def given_budgets_agree(machine):
    rope, data, entries = Rope(8), DATA.reshape(1, 1, 1, 8), np.array([0.6, -1.5, 2.0**-16, 0.1])
    table = Angles.by_table(
        rope, *(e.reshape(1, 1, 1, 4) for e in (entries, entries[::-1])), FORMATS["float32"]
    )
    angles = Angles.by_angles(rope, 100 * entries.reshape(1, 1, 1, 4))
    ours, theirs = [], []
    for pair, angle in enumerate(100 * entries):
        ours += [
            bounds_of(machine, Rotated, each, data).budget.flat[pair] for each in (table, angles)
        ]
        drift = abs(angle) * by_hand.compounded(machine.library[2] * machine.u)
        handed = replace(machine, given="float32")
        theirs.append(by_hand.rotation(handed, *DATA[pair::4], entries[pair], entries[3 - pair])[0])
        theirs.append(
            by_hand.rotation(machine, *DATA[pair::4], np.cos(angle), np.sin(angle), drift)[0]
        )
    return close(ours, theirs)


def inherited_budgets_agree(machine):
    """Of the second of two rotations by one table."""
    format, profile = FORMATS[machine.dtype], PROFILES[machine.profile]
    table = Angles.by_table(Rope(8), *np.multiply.outer([0.6, -0.8], np.ones((1, 1, 1, 4))), format)
    first = Rotated(table, DATA.reshape(1, 1, 1, 8), format)
    values, errors = first.value.ravel(), first.bounds(profile).budget.ravel()
    handed = replace(machine, given=machine.dtype)
    theirs = [
        by_hand.rotation(handed, *values[i::4], 0.6, -0.8, inherited=errors[i::4])[0]
        for i in range(4)
    ]
    return close(RotatedAfter(first, first).bounds(profile).budget.flat[:4], theirs)


def nearest_budgets_agree():
    machine, entries = Machine("bfloat16", given="bfloat16"), (1 - 2.0**-20, 2.0**-9)
    format, data = FORMATS[machine.dtype], np.array([0.75, 3 * 2.0**-12])
    table = Angles.by_table(Rope(2), *np.reshape(entries, (2, 1, 1, 1, 1)), format)
    ours = Rotated(table, data.reshape(1, 1, 1, 2), format, (NEAREST,)).bounds(PROFILES["storage"])
    return close(ours.budget.flat[0], by_hand.nearest(machine, *data, *entries))


def shift_budgets_agree(rope, machine):
    moved = Angles.between(rope, at(300), at(41))
    ours = bounds_of(machine, Rotated, moved, DATA.reshape(1, 1, 1, 8)).budget.flat[:4]
    return close(
        ours, [by_hand.shift(machine, rope.to_config(), i, *DATA[i::4], 300, 41) for i in range(4)]
    )


def attention_agrees(rope, machine):
    """The last of six heads, for a query that sees three of four keys if it is causal."""
    format, profile = FORMATS[machine.dtype], PROFILES[machine.profile]
    q, k, values = (
        np.sin(np.arange(h * s * 4.0) + h + s).reshape(1, h, s, 4)
        for h, s in ((6, 1), (2, 4), (2, 4))
    )
    queries, keys = (
        Rotated(Angles.at(rope, at(9)), q, format),
        Rotated(Angles.at(rope, at(2, 9, 5, 11)), k, format),
    )
    attended = Attended(queries, keys, values**3, format)
    query, seen = (
        np.stack([r.value, r.bounds(profile).budget], -1)[0, -1] for r in (queries, keys)
    )
    slope = 2.0**-3 * rope.alibi  # BLOOM's sixth of six
    n, scale = 3 if rope.causal else 4, rope.softmax_scale or 0.5
    theirs = by_hand.attention(
        machine, query[0], seen[:n], values[0, 1, :n, 0] ** 3, 9, (2, 9, 5, 11)[:n], slope, 6, scale
    )
    return close([attended.value[0, 5, 0, 0], attended.bounds(profile).budget[0, 5, 0, 0]], theirs)


def attention_gradients_agree(machine):
    """Three heads share four keys, of which the last is hidden. Pairs turn in channels 2 and 3."""
    machine = replace(machine, profile="storage") if machine.dtype == "bfloat16" else machine
    format, profile = FORMATS[machine.dtype], PROFILES[machine.profile]
    rope = Rope(4, rotary_dim=2, window="trailing")
    q, sent, k, values = (
        np.sin(np.arange(h * s * 4.0) * step + h).reshape(1, h, s, 4)
        for h, s, step in ((3, 1, 1), (3, 1, 2), (1, 4, 1), (1, 4, 5))
    )
    queries = Rotated(Angles.at(rope, at(9)), q, format)
    keys = Rotated(Angles.at(rope, at(2, 9, 5, 11)), k, format)
    d_query, d_keys, d_values = (
        np.stack([each.value, each.bounds(profile).budget], -1)[0, -1, :3, 0]
        for each in gradients_of(Attended(queries, keys, values, format), sent)
    )
    asking, seen = (np.stack([r.value, r.bounds(profile).budget], -1)[0] for r in (queries, keys))
    theirs = by_hand.attention_gradients(
        machine, asking[:, 0], seen[0, :3], values[0, 0, :3], sent[0, :, 0], 0.5
    )
    # Both sides take 1 from a number that is close to it, so float64's few roundoffs show.
    ours, theirs = np.concatenate([d_query, d_keys, d_values]), np.array(theirs)
    return np.allclose(ours, theirs, rtol=1e-7 if machine.dtype == "float64" else 1e-9, atol=0)


def references(clause=None):
    """Every check against an independent value; or, for speed, those that may follow a clause."""

    def ropes(candidates):
        variant = clause and any(clause in r.clauses() for r in (*EVALUATED, *BUDGETED))
        return [rope for rope in candidates if not variant or clause in rope.clauses()]

    if not clause or clause.id.startswith(FUSED):
        yield from by_hand_fused.checks(MACHINES)
    if clause and clause.id.startswith((*FUSED, *LEFT_TO_THEOREMS)):
        return
    yield nearest_budgets_agree
    for machine in MACHINES:
        yield from (partial(budgets_agree, rope, machine) for rope in ropes(BUDGETED))
        yield partial(given_budgets_agree, machine)
        yield partial(inherited_budgets_agree, machine)
        yield from (partial(shift_budgets_agree, rope, machine) for rope in BUDGETED[0:5:4])
        yield from (partial(attention_agrees, rope, machine) for rope in ATTENDING)
        yield partial(attention_gradients_agree, machine)
    if not clause or any(clause in rope.clauses() for rope in EVALUATED):
        yield from (partial(values_agree, rope) for rope in ropes(EVALUATED))


@pytest.fixture
def mutate(monkeypatch):
    def forget():
        for cached in (angles._spectrum, angles._kappa, geometry._pairs_of, geometry.table_columns):
            cached.cache_clear()

    def change(clause, symbol, formula):
        monkeypatch.undo()
        monkeypatch.setitem(clause.defines, symbol, formula)
        forget()

    yield change
    forget()


def mutant(symbol, formula):
    if symbol == block_hash:  # any other injective hash would do as well
        return formula * 0
    return formula + 1 if symbol.is_integer or formula == 0 else formula * 2


def holds(check):
    try:
        return check()
    except (ArithmeticError, IndexError, ValueError):  # an index or a frequency is impossible
        return False


def test_the_spec_as_it_stands_agrees_with_every_reference():
    assert [check for check in references() if not check()] == []


def test_a_flipped_sign_changes_the_oracle_and_breaks_a_proof(mutate):
    def rotated():
        return ropespec.rotate(np.array([[[0.0, 1.0]]]), [1], Rope(2), "thd")[0, 0, 0]

    assert rotated() == pytest.approx(-np.sin(1))
    mutate(ROTATION, u_out, u * t_cos + sigma * v * t_sin)
    assert rotated() == pytest.approx(np.sin(1))
    assert prove(THEOREMS["relative-position"]).verdict == "refuted"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "clause", [c for c in all_clauses().values() if c.defines], ids=lambda c: c.id
)
def test_every_formula_is_noticed(clause, mutate):
    unnoticed = []
    for symbol, formula in list(clause.defines.items()):
        mutate(clause, symbol, mutant(symbol, formula))
        if all(map(holds, references(clause))) and all(
            prove(THEOREMS[name]).verdict != "refuted" for name in about(clause.id)
        ):
            unnoticed.append(symbol)
    assert unnoticed == []
