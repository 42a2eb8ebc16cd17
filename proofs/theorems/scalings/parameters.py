"""How the numbers of a `Rope` reach its clauses. Python does that, so it is shown at examples."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sympy import And, Rational, Symbol, floor, sympify

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, integers
from ropespec.proofs.theorem import Claim, theorem
from ropespec.spec.attention import scale_given
from ropespec.spec.axes import AlternatingAxes, Axial, MRope, n_0, n_1, n_2
from ropespec.spec.notation import least
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import b, d, r
from ropespec.spec.scalings.base import A_given, L, M, s
from ropespec.spec.scalings.blend import high, low
from ropespec.spec.scalings.linear import Linear
from ropespec.spec.scalings.llama3 import Llama3
from ropespec.spec.scalings.longrope import LongRope, f_long, f_short
from ropespec.spec.scalings.ntk import Dynamic, Ntk, alpha
from ropespec.spec.scalings.proportional import Proportional, live
from ropespec.spec.scalings.yarn import Yarn, mscale, mscale_all, truncate
from ropespec.spec.xpos import XPos, centre, stride, zeta

(switch,) = integers("switch_length")
CONTEXT, ORIGINAL = "max_position_embeddings", "original_max_position_embeddings"


def key(name: str) -> Symbol:
    return Symbol(f"key.{name}", real=True)


@dataclass(frozen=True)
class Binding:
    """What each symbol stands for in a `Rope`, or in the part of one that goes in `field`."""

    kind: Callable[..., Any]
    field: str | None
    meanings: Mapping[Symbol, Any]
    # The value of a key that an example leaves out.
    defaults: Mapping[str, Any]
    # Their numbers differ, so that an exchange shows, and they take both sides of each branch.
    examples: tuple[Mapping[str, Any], ...]

    def rope(self, keys: Mapping[str, Any]) -> Rope:
        if self.field is None:
            return Rope(**keys)
        outer = {name: keys[name] for name in ("head_dim", "rotary_dim", CONTEXT) if name in keys}
        inner = {name: value for name, value in keys.items() if name not in outer}
        return Rope(**{"head_dim": 12, **outer, self.field: self.kind(**inner)})


_FACTORS = ({"factor": 2.5}, {"factor": 0.75})
_YARN = {"beta_fast": 20, "beta_slow": 3, "attention_factor": 1.25, "mscale": 0.5}
_LISTS = {"head_dim": 4, "short_factor": (1.5, 0.5), "long_factor": (7, 3), ORIGINAL: 40}

BINDINGS = {
    "rope": Binding(
        Rope,
        None,
        {d: key("head_dim"), r: key("rotary_dim"), b: key("base"), switch: 0},
        {"rotary_dim": key("head_dim"), "base": 10_000},
        ({"head_dim": 12}, {"head_dim": 12, "rotary_dim": 8, "base": 500.5}),
    ),
    "scale": Binding(
        Rope,
        None,
        {scale_given: key("softmax_scale")},
        {},
        ({"head_dim": 12, "softmax_scale": 0.375},),
    ),
    "linear": Binding(Linear, "scaling", {s: key("factor"), switch: 0}, {}, _FACTORS),
    "ntk": Binding(
        Ntk, "scaling", {alpha: key("alpha"), switch: 0}, {}, ({"alpha": 2.5}, {"alpha": 0.75})
    ),
    "dynamic": Binding(
        Dynamic,
        "scaling",
        {
            s: key("factor"),
            M: key(CONTEXT),
            L: least(key("max_trained_positions"), key(CONTEXT)),
            switch: key(CONTEXT),
        },
        {"max_trained_positions": key(CONTEXT)},
        (
            {"factor": 2.5, CONTEXT: 96},
            {"factor": 0.75, CONTEXT: 96, "max_trained_positions": 40},
            {"factor": 2.5, CONTEXT: 96, "max_trained_positions": 200},
        ),
    ),
    "yarn": Binding(
        Yarn,
        "scaling",
        {
            s: key("factor"),
            L: key(ORIGINAL),
            high: key("beta_fast"),
            low: key("beta_slow"),
            truncate: key("truncate"),
            A_given: key("attention_factor"),
            mscale: key("mscale"),
            mscale_all: key("mscale_all_dim"),
            switch: 0,
        },
        {"beta_fast": 32, "beta_slow": 1, "truncate": 1, "attention_factor": 0}
        | {"mscale": -1, "mscale_all_dim": -1},
        (
            {"factor": 2.5, ORIGINAL: 40, CONTEXT: 96},
            {"factor": 0.75, ORIGINAL: 40, **_YARN, "mscale_all_dim": 0.875, "truncate": False},
            {"factor": 2.5, ORIGINAL: 40, "mscale": 0},
            {"factor": 2.5, ORIGINAL: 40, "mscale_all_dim": 0},
        ),
    ),
    "llama3": Binding(
        Llama3,
        "scaling",
        {
            s: key("factor"),
            L: key(ORIGINAL),
            low: key("low_freq_factor"),
            high: key("high_freq_factor"),
            switch: 0,
        },
        {},
        tuple(
            {**factor, ORIGINAL: 40, CONTEXT: 96, "low_freq_factor": 1.5, "high_freq_factor": 5}
            for factor in _FACTORS
        ),
    ),
    "longrope": Binding(
        LongRope,
        "scaling",
        {
            f_short: (key("short_factor.0"), key("short_factor.1")),
            f_long: (key("long_factor.0"), key("long_factor.1")),
            s: key("factor"),
            L: key(ORIGINAL),
            M: key(CONTEXT),
            A_given: key("attention_factor"),
            switch: key(ORIGINAL),
        },
        {"attention_factor": 0},
        (
            {**_LISTS, CONTEXT: 96, "factor": 2.5},
            {**_LISTS, CONTEXT: 24, "factor": 0.75, "attention_factor": 1.25},
        ),
    ),
    "proportional": Binding(
        Proportional,
        "scaling",
        {
            s: key("factor"),
            live: floor(key("partial_rotary_factor") * key("head_dim") / 2),
            switch: 0,
        },
        {"partial_rotary_factor": 1, "factor": 1},
        (
            {"head_dim": 12},
            {"head_dim": 12, "partial_rotary_factor": 0.625, "factor": 2.5},
            {"head_dim": 64, "partial_rotary_factor": 0.25, "factor": 0.75},
        ),
    ),
    "mrope": Binding(
        MRope,
        "axes",
        {n_0: key("sections.0"), n_1: key("sections.1"), n_2: key("sections.2")},
        {"sections.2": 0},
        (
            {"sections": (1, 3, 2)},
            {"sections": (4, 2)},
            {"sections": (3, 2, 1), "interleaved": True},
        ),
    ),
    "axial": Binding(
        Axial,
        "axes",
        {n_0: key("widths.0") / 2, n_1: key("widths.1") / 2, n_2: key("widths.2") / 2},
        {"widths.2": 0},
        ({"widths": (2, 6, 4)}, {"widths": (8, 4)}),
    ),
    "alternating": Binding(
        AlternatingAxes,
        "axes",
        {n_0: key("rotary_dim") / 4, n_1: key("rotary_dim") / 4, n_2: 0},
        {},
        ({"head_dim": 32, "rotary_dim": 20},),
    ),
    "xpos": Binding(
        XPos,
        "xpos",
        {stride: key("scale_base"), centre: key("centre")},
        {"scale_base": 512, "centre": 0},
        ({}, {"scale_base": 100, "centre": -7}),
    ),
    "xpos-zeta": Binding(
        XPos,
        "xpos",
        {zeta: key("zeta"), stride: key("scale_base"), centre: key("centre")},
        {"scale_base": 1, "centre": 0},
        ({"zeta": 0.875}, {"zeta": 0.875, "scale_base": 100, "centre": 7}),
    ),
}


def _entries(named: Mapping[Any, Any]) -> dict[str, Any]:
    """Each entry of a list gets a name of its own, such as `sections.0`."""
    entries: dict[str, Any] = {}
    for name, value in named.items():
        listed = isinstance(value, tuple)
        entries |= {f"{name}.{k}": v for k, v in enumerate(value)} if listed else {str(name): value}
    return entries


def _bound(spec: Spec, name: str, rope: Rope, binding: Binding, keys: Mapping[str, Any]) -> Claim:
    found = _entries({**rope.values(), switch: rope.scaling.switch_length(rope) or 0})
    sides = [
        # A symbol that the `Rope` gives no value may have any.
        (spec.named(symbol, Rational(found[symbol]) if symbol in found else key("any")), meaning)
        for symbol, meaning in _entries(binding.meanings).items()
    ]
    stated = {name: Rational(+value) for name, value in _entries(keys).items()}
    point = {key(name): sympify(value) for name, value in {**binding.defaults, **stated}.items()}
    return Claim(
        name,
        And(*(equal(*side) for side in sides)),
        twin=equal(sides[0][0], sides[0][1] + 1),
        where=point,
    )


@theorem("rope-parameters")
def rope_parameters(spec: Spec) -> Iterator[Claim]:
    """For each `Rope` shown, the fields that its goal names reach the symbols that the clauses read
    for them, and one that is left out has the default shown. Python takes each symbol's value from
    the `Rope`, and again once it is written as a config and read back; that gets a goal of its own
    only if a value differs. The claims are at these numbers only. A switch_length of 0 means that
    there is none."""
    for label, binding in BINDINGS.items():
        for k, keys in enumerate(binding.examples, 1):
            rope = binding.rope(keys)
            built = _bound(spec, f"{label}-{k}", rope, binding, keys)
            yield built
            read = _bound(spec, built.name, Rope.from_config(rope.to_config()), binding, keys)
            if read != built:
                yield replace(read, name=f"{built.name}-read-back")
