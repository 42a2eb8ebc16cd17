"""A fault in the specification must refute a theorem. A solver's unknown is not a catch."""

import inspect
import re
import textwrap
from collections import Counter
from pathlib import Path

import pytest
from mutants import mutants
from sympy import Eq, exp, oo, sqrt

from ropespec import (
    Axial,
    Dynamic,
    Linear,
    Llama3,
    LongRope,
    MRope,
    Ntk,
    Proportional,
    Rope,
    XPos,
    Yarn,
)
from ropespec.proofs.catalogue import THEOREMS, about
from ropespec.proofs.prove import prove
from ropespec.proofs.theorems.ropes import SAMPLES
from ropespec.spec import attention as at
from ropespec.spec import axes, channels, quantisation, rotation, xpos
from ropespec.spec import qk_norm as qk
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.notation import either, max_keys, size, sum_channels, sum_keys
from ropespec.spec.scalings import SCALINGS, blend, longrope, ntk, yarn
from ropespec.spec.scalings.base import DIALECTS, n, s
from ropespec.spec.scalings.linear import DIVISOR_BUDGET, LINEAR
from ropespec.spec.storage import addressing, cache, layout
from ropespec.spec.storage import context_parallel as parallel

MANUAL = Path(__file__).parents[2] / "docs" / "proofs.md"


def defining(clause, symbol, formula):
    return lambda patch: patch.setitem(clause.defines, symbol, formula)


def replacing(clause, symbol, changes):
    return defining(clause, symbol, clause.defines[symbol].xreplace(changes))


def setting(owner, name, value):
    return lambda patch: patch.setattr(owner, name, value)


def entering(table, key, value):
    return lambda patch: patch.setitem(table, key, value)


def overlaying(kind, dialect, clauses):
    return setting(kind, "dialects", {**kind.dialects, dialect: clauses})


def editing(owner, name, old, new):
    """Changes the text of a method or a property."""

    def plant(patch):
        member = inspect.getattr_static(owner, name)
        function = getattr(member, "fget", member)
        source, made = textwrap.dedent(inspect.getsource(function)), {}
        assert old in source
        exec(source.replace(old, new), function.__globals__, made)
        patch.setattr(owner, name, made[name])

    return plant


def exchanging(one, other):
    return {one: other, other: one}


SEEN, PRODUCT = Eq(at.visible, 1), at.query * at.key
# Each fault, and a theorem that it refutes.
FAULTS = {
    "softmin": (replacing(at.SOFTMAX, at.mass, exchanging(at.score, at.peak)), "softmax-odds"),
    "doubled-scores": (
        defining(at.SOFTMAX, at.mass, either(SEEN, exp(2 * (at.score - at.peak)), 0)),
        "softmax-odds",
    ),
    "softmax-in-base-2": (
        defining(at.SOFTMAX, at.mass, either(SEEN, 2 ** (at.score - at.peak), 0)),
        "softmax-odds",
    ),
    "unnormalised": (defining(at.SOFTMAX, at.weight, at.mass), "softmax-odds"),
    "keys-for-values": (replacing(at.SOFTMAX, at.attended, {at.value: at.key}), "softmax-odds"),
    "hidden-keys-in-peak": (defining(at.SOFTMAX, at.peak, max_keys(at.score)), "softmax-mean"),
    "hidden-keys-peak-at-0": (replacing(at.SOFTMAX, at.peak, {-oo: 0}), "softmax-mean"),
    "scale-by-rotated-width": (defining(at.SCORE, at.scale, 1 / sqrt(rotation.r)), "score-scale"),
    "bias-dropped": (replacing(at.SCORE, at.score, {at.bias: 0}), "alibi-score"),
    "bias-negated": (replacing(at.SCORE, at.score, {at.bias: -at.bias}), "alibi-score"),
    "bias-scaled": (replacing(at.SCORE, at.score, {at.bias: at.scale * at.bias}), "alibi-score"),
    "bias-for-each-channel": (
        defining(at.SCORE, at.score, sum_channels(at.scale * PRODUCT + at.bias)),
        "alibi-score",
    ),
    "bias-rewards-distance": (
        defining(at.ALIBI, at.bias, at.slope * size(at.p_q - at.p_k)),
        "alibi-score",
    ),
    "bias-signed": (defining(at.ALIBI, at.bias, at.slope * (at.p_k - at.p_q)), "alibi-score"),
    "slopes-of-all-heads": (defining(at.ALIBI, at.H_2, layout.H), "alibi-slopes"),
    "mask-reversed": (
        replacing(at.CAUSAL, at.visible, exchanging(at.p_q, at.p_k)),
        "decode-equals-prefill",
    ),
    "d-key-over-keys": (
        defining(at.BACKWARD, at.d_key, at.scale * sum_keys(at.d_score * at.query)),
        "attention-gradient",
    ),
    "sglang-amplitude-for-deepseek": (
        defining(yarn.YARN_DEEPSEEK, rotation.A, yarn.YARN_SGLANG.defines[rotation.A]),
        "yarn-dialects",
    ),
    "deepseek-amplitude-for-sglang": (
        overlaying(Yarn, "sglang", (yarn.YARN_DEEPSEEK,)),
        "yarn-dialects",
    ),
    "sglang-amplitude-for-vllm": (overlaying(Yarn, "vllm", (yarn.YARN_SGLANG,)), "yarn-amplitude"),
    "mscales-exchanged": (
        replacing(yarn.YARN_AMPLITUDE, rotation.A, exchanging(yarn.mscale, yarn.mscale_all)),
        "yarn-amplitude",
    ),
    "paper-ramp-in-pairs": (overlaying(Yarn, "yarn-paper", (yarn.YARN_PAPER,)), "llama3-ramp"),
    "ramp-starts-at-beta-slow": (
        replacing(yarn.YARN, yarn.i_fast, {blend.high: blend.low}),
        "yarn-ends",
    ),
    "betas-exchanged": (
        editing(
            Yarn,
            "values",
            "high: self.beta_fast,\n        low:",
            "low: self.beta_fast,\n        high:",
        ),
        "rope-parameters",
    ),
    "beta-slow-stored-as-fast": (
        editing(Yarn, "__post_init__", "beta_slow=slow_end", "beta_slow=self.beta_fast"),
        "rope-parameters",
    ),
    "beta-fast-defaults-to-16": (
        setting(Yarn.__init__, "__defaults__", (16.0, *Yarn.__init__.__defaults__[1:])),
        "rope-parameters",
    ),
    "truncate-ignored": (editing(Yarn, "values", "int(self.truncate)", "1"), "rope-parameters"),
    "mscale-0-taken-for-absent": (
        editing(Yarn, "values", "self.mscale is None", "not self.mscale"),
        "rope-parameters",
    ),
    "linear-stripped": (setting(Linear, "clauses", (DIVISOR_BUDGET,)), "linear-scales-positions"),
    "linear-inverted": (
        editing(Linear, "values", "self.factor", "1 / self.factor"),
        "rope-parameters",
    ),
    "linear-clamped": (
        editing(Linear, "values", "self.factor", "max(self.factor, 1)"),
        "rope-parameters",
    ),
    "linear-with-amplitude": (defining(LINEAR, rotation.A, sqrt(s)), "scalings-share-ladder"),
    "linear-reads-the-length": (
        defining(LINEAR, rotation.omega, rotation.w / either(n > 2, s, 1)),
        "static-scalings",
    ),
    "linear-moves-positions-too": (defining(LINEAR, rotation.tau, rotation.p / s), "rope-rotates"),
    "llama3-with-yarn-ramp": (setting(Llama3, "clauses", (blend.BLEND, yarn.YARN)), "llama3-ramp"),
    "llama3-reads-the-context": (
        editing(
            Llama3,
            "values",
            "self.original_max_position_embeddings",
            "rope.max_position_embeddings or 1",
        ),
        "rope-parameters",
    ),
    "vllm-ntk-for-sglang": (overlaying(Ntk, "sglang", (ntk.NTK_VLLM,)), "ntk-ends"),
    "vllm-dynamic-for-sglang": (
        overlaying(Dynamic, "sglang", (ntk.DYNAMIC_VLLM,)),
        "dynamic-dialects",
    ),
    "trained-length-not-capped": (editing(Dynamic, "values", "min(", "max("), "rope-parameters"),
    "longrope-lists-exchanged": (
        editing(LongRope, "values", "f_short: self.short", "f_short: self.long"),
        "rope-parameters",
    ),
    "sglang-longrope-for-vllm": (
        overlaying(LongRope, "vllm", (longrope.LONGROPE_SGLANG,)),
        "longrope-dialects",
    ),
    "live-pairs-not-halved": (editing(Proportional, "values", " // 2", ""), "rope-parameters"),
    "sglang-reads-the-factor": (overlaying(Proportional, "sglang", ()), "proportional-pairs"),
    "dialect-ignored": (editing(Rope, "clauses", "self.dialect", "None"), "ntk-vllm"),
    "pairing-ignored": (editing(Rope, "clauses", "self.pairing", "'half'"), "block-diagonal"),
    "window-ignored": (editing(Rope, "clauses", "self.window", "'leading'"), "mla-score"),
    "causal-inverted": (
        editing(Rope, "clauses", "if self.causal", "if not self.causal"),
        "causal-mask",
    ),
    "own-scale-ignored": (
        editing(Rope, "clauses", "if self.softmax_scale", "if False"),
        "given-scale",
    ),
    "ladder-over-the-head": (
        editing(Rope, "values", "self.rotary_dim,\n", "self.head_dim,\n"),
        "rope-parameters",
    ),
    "reverse-ignored": (entering(rotation.DIRECTIONS, "reverse", ()), "rope-rotates"),
    "output-ignored": (
        entering(channels.OUTPUTS, "deinterleaved", channels.OUTPUTS["same"]),
        "rope-channels",
    ),
    "mrope-sharings-exchanged": (
        editing(MRope, "clauses", "if self", "if not self"),
        "mrope-sections",
    ),
    "axial-with-one-ladder": (setting(Axial, "clauses", (axes.BLOCKED,)), "axial-ladders"),
    "axial-widths-as-pairs": (editing(Axial, "pairs", "width // 2", "width"), "rope-parameters"),
    "xpos-sides-exchanged": (entering(xpos.SIDES, "query", -1), "xpos-score"),
    "xpos-zeta-ignored": (editing(XPos, "clauses", "if self.zeta", "if False"), "xpos-decay-rates"),
    "hash-without-extra-keys": (
        defining(
            addressing.BLOCK_HASH,
            addressing.block_hash,
            addressing.hash_of(addressing.parent_hash, addressing.block_tokens),
        ),
        "prefix-cache-hit",
    ),
    "layouts-exchanged": (
        entering(layout.LAYOUTS, "sbhd", layout.LAYOUTS["bshd"]),
        "table-broadcast",
    ),
    "eps-outside-the-root": (
        defining(qk.RMS, qk.rms, sqrt(qk.radicand - qk.norm_eps) + qk.norm_eps),
        "qk-norm-size",
    ),
    "mean-over-the-window": (defining(qk.RMS, qk.n_normed, rotation.r), "qk-norm-size"),
    "mean-of-magnitudes": (
        defining(qk.RMS, qk.radicand, qk.mean(size(qk.centred)) + qk.norm_eps),
        "qk-norm-commutes",
    ),
    "rstd-detached": (defining(qk.NORM_GRADIENT, qk.d_across, qk.d_unit), "qk-norm-gradient"),
    "scale-multiplies": (
        defining(quantisation.QUANTISED, quantisation.quotient, qk.z * quantisation.code_scale),
        "saturation",
    ),
    "signed-amax": (
        replacing(quantisation.DYNAMIC_SCALE, quantisation.amax, {size(qk.z): qk.z}),
        "dynamic-scale",
    ),
    "pages-of-sixteen": (
        replacing(cache.SLOT, cache.page, {addressing.page_size: 16}),
        "cache-slots",
    ),
    "global-boundaries": (
        defining(parallel.CONTEXT_PARALLEL, parallel.local_place, layout.token - layout.boundary),
        "context-parallel-cover",
    ),
    "ladder-rises": (
        defining(rotation.LADDER, rotation.e, -2 * rotation.i / rotation.r),
        "decay-bound-falls",
    ),
}


@pytest.mark.parametrize(("plant", "theorem"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_refutes_its_theorem(monkeypatch, plant, theorem):
    plant(monkeypatch)
    result = prove(THEOREMS[theorem])
    assert result.verdict == "refuted", result.reason


def test_the_theorems_try_every_scaling():
    assert set(SAMPLES) == set(SCALINGS.values())


def is_budget(clause):
    return clause.id.startswith(("budget.", "library."))


def theorems_about(*clauses):
    """The quickest to prove come first."""
    names = dict.fromkeys(name for clause in clauses for name in about(clause.id))
    found = [THEOREMS[name] for name in names if not any(map(is_budget, THEOREMS[name].clauses))]
    return sorted(found, key=lambda theorem: (len(theorem.lemmas), len(theorem.clauses)))


def is_refuted(theorems):
    """Moves the theorem that is refuted to the front, as it is likely to be next time too."""
    for k, theorem in enumerate(theorems):
        if prove(theorem).verdict == "refuted":
            theorems.insert(0, theorems.pop(k))
            return True
    return False


def listed_survivors():
    rows = re.findall(r"^\| `([a-z.-]+)` \| (\d+) \|", MANUAL.read_text("utf-8"), re.MULTILINE)
    return Counter({clause: int(count) for clause, count in rows})


@pytest.mark.slow
@pytest.mark.parametrize(
    "clause",
    [c for c in all_clauses().values() if c.defines and not is_budget(c)],
    ids=lambda c: c.id,
)
def test_every_mutant_of_a_formula_is_refuted_or_listed_in_the_manual(clause):
    theorems, survivors = theorems_about(clause), []
    read = set().union(*(formula.free_symbols for formula in clause.defines.values()))
    for symbol, formula in list(clause.defines.items()):
        with pytest.MonkeyPatch.context() as patch:
            # Deleting the entry would put it back last, and reorder the printed clause.
            others = {name: each for name, each in clause.defines.items() if name != symbol}
            patch.setitem(vars(clause), "defines", others)
            if not is_refuted(theorems):
                survivors.append(f"{symbol} left out")
        # A symbol that the clause defines could make a formula circular.
        for mutant in mutants(formula, read - clause.defines.keys()):
            with pytest.MonkeyPatch.context() as patch:
                patch.setitem(clause.defines, symbol, mutant)
                if not is_refuted(theorems):
                    survivors.append(f"{symbol} = {mutant}")
    assert len(survivors) == listed_survivors()[clause.id], "\n".join(survivors)


def wrong_selections(kind):
    """The scaling without one of its clauses, and each dialect with another dialect's."""
    for clause in kind.clauses:
        if not is_budget(clause):
            others = tuple(each for each in kind.clauses if each is not clause)
            yield f"without {clause.id}", setting(kind, "clauses", others)
    for dialect in DIALECTS:
        for overlay in dict.fromkeys([(), *kind.dialects.values()]):
            if overlay != kind.dialects.get(dialect, ()):
                yield (
                    f"{dialect} with {[c.id for c in overlay]}",
                    overlaying(kind, dialect, overlay),
                )


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [k for k in SCALINGS.values() if k.clauses], ids=lambda k: k.rope_type
)
def test_every_wrong_selection_of_clauses_is_refuted(kind):
    theorems = theorems_about(*kind.clauses, *(c for each in kind.dialects.values() for c in each))
    survivors = []
    for name, plant in wrong_selections(kind):
        with pytest.MonkeyPatch.context() as patch:
            plant(patch)
            if not is_refuted(theorems):
                survivors.append(name)
    assert survivors == []
