"""The order in which the printed specification presents its clauses."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ropespec.spec.catalogue import all_clauses
from ropespec.spec.clause import Clause


@dataclass(frozen=True)
class Chapter:
    title: str
    introduction: str
    globs: str  # of clause ids, in order. A clause goes to the first that it matches.
    typeset: bool = True


CHAPTERS = (
    Chapter(
        "Plain RoPE",
        "These four clauses take a position and one pair of channels to the rotated pair. "
        "Everything after them is a variant, a way to store the data, or a bound on rounding.",
        "ladder angle table rotation",
    ),
    Chapter(
        "Channels",
        "Which of a head's channels rotate, which two of them form a pair, and where the results "
        "are written. A model has one window, one pairing and one output order.",
        "window.* pairing.half pairing.interleaved output.same output.* pairing.weights pairing.*",
    ),
    Chapter(
        "Other directions",
        "Rotating the other way, passing a gradient back, and moving a key that is cached.",
        "rotation.* gradient shift",
    ),
    Chapter(
        "Scalings",
        "A scaling extends a model's context by overriding the frequency, and perhaps the "
        "amplitude. A clause that ends in an engine's name is that engine's "
        "[dialect](variants.md#dialects).",
        "scaling.linear scaling.ntk* scaling.dynamic* scaling.blend scaling.turns-ramp "
        "scaling.yarn* scaling.*",
    ),
    Chapter(
        "Several axes",
        "In an image or a video, a token has a position on each axis, and each pair follows one.",
        "axes.blocked axes.interleaved* axes.axial axes.* positions.grid",
    ),
    Chapter("Relatives", "Two other position encodings that fit the same frame.", "xpos* alibi"),
    Chapter(
        "Attention",
        "What a kernel computes if it [fuses RoPE into attention](attention.md).",
        "attention.score attention.groups attention.causal attention.noncausal "
        "attention.given-scale attention.softmax attention.*",
    ),
    Chapter(
        "Arguments and results",
        "How tensors, tables and positions are handed to a kernel, and what it must hand back.",
        "layout.* table.* angle.* positions.* shared-key packed-qkv inputs result*",
    ),
    Chapter(
        "Fused stages",
        "What a [fused kernel](fused.md) does besides rotating.",
        "qk-norm.rms qk-norm.layer qk-norm.offset qk-norm.before qk-norm.after qk-norm.* "
        "quantised* cache.write cache.slot cache.*",
    ),
    Chapter(
        "Memory",
        "How an element's address is computed, and the accesses that no kernel may make.",
        "address.strided address.tiled address.paged address.* memory.*",
    ),
    Chapter(
        "The error budget of a rotation",
        "The formulas so far are exact. These bound how far a correct floating-point kernel can "
        "stray from them, one step at a time. "
        "[A worked example](concepts.md#one-budget-worked-through) puts numbers to them.",
        "precision library.* budget.frequency budget.angle budget.phase budget.table "
        "budget.arithmetic budget.oracle budget.element budget.norm budget.exact budget.nearest "
        "budget.screen",
    ),
    Chapter(
        "The error budget of variants",
        "What a scaling, a given table, a gradient or a shift changes in that budget.",
        "budget.amplitude budget.divisor budget.ntk* budget.dynamic budget.blend budget.turns-ramp "
        "budget.yarn budget.xpos budget.given-* budget.table-only budget.gradient budget.shift",
    ),
    Chapter(
        "The error budget of attention and fused stages",
        "Each step's budget is the error of the next step's input. These formulas are too long to "
        "typeset, so they are printed as text.",
        "budget.inherited budget.score budget.alibi budget.softmax budget.weights "
        "budget.softmax-gradient budget.attention-* budget.steps budget.qk-norm* budget.*",
        typeset=False,
    ),
)


def reading_order() -> Iterator[tuple[Chapter, list[Clause]]]:
    """Every clause, once."""
    left = dict(all_clauses())
    for chapter in CHAPTERS:
        clauses = []
        for glob in chapter.globs.split():
            clauses += [left.pop(name) for name in list(left) if fnmatchcase(name, glob)]
        yield chapter, clauses
    if left:
        raise ValueError(f"no chapter in proofs/contents.py has {', '.join(left)}")
