"""Which of the suite's cases are stored: every scope and variant, without their cross product."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ropespec.oracle.cases.axes import AXES
from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.case import Case
from ropespec.oracle.suite.selection import cases_for
from ropespec.spec.call.signature import Signature
from ropespec.spec.channels import PAIRINGS
from ropespec.spec.config import Model
from ropespec.spec.precision import FLOAT8, FORMATS
from ropespec.spec.rope import CONVENTIONS
from ropespec.spec.scalings import SCALINGS
from ropespec.spec.scalings.base import DIALECTS
from ropespec.spec.validation import InputError

# A whole cache is stored row by row, so a long one would dwarf the rest of the set.
_CACHE_ENTRIES = 2**14


@dataclass(frozen=True)
class Form:
    """An imagined kernel, and globs for those of its cases that the standard set keeps."""

    signature: Signature
    capabilities: Capabilities
    kept: tuple[str, ...]


def _form(inputs: str, kept: str, **options: Any) -> Form:
    """The options are those of `@ropespec.kernel`. Globs are separated by spaces."""
    calling = {name: options.pop(name) for name in Signature.options() if name in options}
    signature = Signature.declared({*inputs.split(), "config"}, **calling)
    capabilities = Capabilities(**{"partial": True, "dtypes": tuple(FORMATS), **options})
    return Form(signature, capabilities, tuple(kept.split()))


_SCALED = {"scalings": tuple(SCALINGS)}
_ROTATE, _APPLY = "x positions", "x cos sin"
_SHIFT, _ATTEND = "x old_positions positions", "q k v positions k_positions"

# float32 shows a wrong formula best, so the other dtypes get only enough to show wrong rounding.
_LITTLE = "d8/edges/*/*float[13]? d10-r6/prefill/*/float32"
_SOME = f"{_LITTLE} d8/*/*/float32 d64/prefill/*/float32 d64-r16/rows/*/float32"
_RANGE = "d64-r16/tiny/*/*float[13]? d64-r16/huge/*/*float[13]?"
_MUCH = f"{_SOME} {_RANGE} d8/edges d128/decode/*/*float[13]? d64-r16/[imos]*/*/float32"
_EACH_SCALING = "decode/*/float32 length-*/*/float32"
_EACH_SETTING = "edges/*/float32 d128/*/*/float32 s[48]/far/*/float32"
_AXES = "d8/edges/*/*float[13]? d128/single/*/float32 d128/one-head/*/float32"
_MODEL_FULL = "float32 decode prefill tiny huge"
_MODEL_BRIEF = "decode edges/*/float32 integers/*/float32 gaps/*/float32 table/*/length-* permute"


def _main_forms(pairing: str, layout: str) -> Iterator[Form]:
    shared: dict[str, Any] = {"pairing": pairing, "layout": layout}
    first = pairing == "half"
    every_setting = _EACH_SETTING if first else "prefill/*/float32"
    scalings = f"{_EACH_SCALING} decode/*/bfloat16 {every_setting}"
    yield _form(_ROTATE, f"{_MUCH} {scalings}", **shared, **_SCALED)
    yield _form(_APPLY, f"{_MUCH} d64-r16/integers d80/prefill/*/float32", **shared)
    yield _form(_SHIFT, f"{_LITTLE} {_RANGE} decode/*/float32", **shared, **_SCALED)
    attention = "d8/*/*/float32 d8/near/*/*float16 d10-r6/*/*/float32"
    if first:
        attention += " partial/decode/*/float32 whole/decode/*/float32"
    yield _form(_ATTEND, attention, **shared, **_SCALED)
    tables = f"edges/*/float32 far/*/float32 {_EACH_SCALING}" if first else "decode/*/float32"
    yield _form("positions", tables, **shared, **_SCALED)


def _other_forms(pairing: str) -> Iterator[Form]:
    def form(inputs: str, kept: str = _LITTLE, **options: Any) -> Form:
        return _form(inputs, kept, pairing=pairing, **options)

    yield form(_ROTATE, layout="sbhd")
    yield form(_ROTATE, layout="thd")
    yield form(_ROTATE, layout="bshd" if pairing == "half" else "bhsd")
    yield form(_ROTATE, shared_table=True)
    yield form(_ROTATE, real_positions=True)
    yield form("x offsets", _SOME, layout="bshd")
    yield form("x offsets cu_seqlens", layout="thd")
    yield form("x cu_seqlens", "d8/decode/*/float32 d10-r6/prefill/*/float32", layout="thd")
    yield form("q k positions", "d8/edges/*/*float[13]? d6/edges/*/float32", xpos=True)
    yield form("q k positions", "d10-r6/edges/*/*float[13]?", window="trailing", shared_key=True)
    for inputs in (_ROTATE, _APPLY, _SHIFT):
        yield form(inputs, "d10-r6/edges/*/*float[13]?", window="trailing")
        yield form(inputs, direction="reverse")
    for axes in AXES:
        yield form(_ROTATE, _AXES, axes=axes)
        yield form("positions", "d8/edges/*/float32", axes=axes)
    if pairing == "interleaved":
        yield form(_ROTATE, output="deinterleaved")
        yield form(_APPLY, output="deinterleaved")

    doubled = "tiled" if pairing == "half" else "repeated"
    yield form(_APPLY, table=doubled)
    yield form(_APPLY, table_dtype="float32", layout="sbhd", shared_table=True)
    yield form("x freqs_cis", layout="bshd")
    yield form("x angles", layout="sbhd", table=doubled)
    cached = "d8/prefill/*/*float[13]? d64-r16/integers/*/bfloat16"
    yield form("x cos_sin positions", cached, layout="thd")
    yield form("x cos sin offsets", cached, layout="bshd")
    yield form("positions", "d8/edges d10-r6/edges", table=doubled)
    yield form("positions", "d8/edges", real_positions=True)
    for dtype in ("float16", "bfloat16", "float64"):
        yield form("positions", "d8/edges s4/decode", table_dtype=dtype, **_SCALED)

    attention = "d8/gaps/*/*float[13]? d8/near/*/float32"
    yield form("q k v positions cu_seqlens", attention, layout="thd")
    yield form(_ATTEND, attention, alibi=True)
    yield form(_ATTEND, attention, xpos=True)
    yield form(_SHIFT, "d8/edges/*/float32", layout="thd", axes="mrope")
    yield form("wq wk", "d8/*/*/float32 d8/heads-6-3 d10-r6/*/*/float32")


def _dialect_forms(dialect: str) -> Iterator[Form]:
    """Only the scalings that the dialect reads in its own way. Tables cover each setting."""
    scalings = tuple(name for name, scaling in SCALINGS.items() if dialect in scaling.dialects)
    if scalings:
        for pairing in PAIRINGS:
            options: dict[str, Any] = {"dialect": dialect, "scalings": scalings, "pairing": pairing}
            yield _form(_ROTATE, "decode/*/float32", **options)
        tables = "prefill/*/float32 length-4097/*/float32 length-4098/*/float32"
        yield _form("positions", tables, dialect=dialect, scalings=scalings)


def _fused_forms() -> Iterator[Form]:
    """Each stage alone, in each of its kinds, and then the kernel of examples/ with three."""

    def form(inputs: str, probes: str, **options: Any) -> Form:
        kept = " ".join(f"d16/{probe}/*/float32" for probe in probes.split())
        usual = "d16/prefill/*/*float[13]? d16-r*/prefill/*/float32"
        return _form(inputs, f"{usual} {kept}", layout="thd", head_dims=(16,), **options)

    norm, cache = "q k q_weight k_weight eps cos sin", "q k v cos sin k_cache v_cache slots"
    of_norms, of_caches, fp8 = "rms-* eps-*", "block-* padding-* slots-*", "float8_e4m3fn"
    yield form(norm, of_norms)
    yield form(norm, "rms-near-eps", norm_order="after")
    for kind in ("rms-offset", "rms-all-heads", "layer"):
        yield form(norm + " q_bias k_bias" * (kind == "layer"), "rms-near-eps", norm=kind)
    yield form(cache, of_caches)
    yield form(cache, "block-12 padding-some", cache_layout="split")
    yield form("q k v cos sin k_cache slots", "padding-some", cache_layout="mla", shared_key=True)
    for dtype in FLOAT8:
        yield form("x cos sin scale", "range-*", out_dtype=dtype)
    for scales in ("per-token", "per-head"):
        yield form("x cos sin", "amax-*", out_dtype=fp8, scales=scales, min_amax=1e-4)
    groups = {"scales": "per-group", "group_size": 4, "min_amax": 1e-4, "power_of_two": True}
    yield form("x cos sin", "amax-*", out_dtype=fp8, **groups)
    yield form("qkv heads kv_heads cos sin", "edges")
    yield form("x cos sin cp_rank cp_size", "rank-*")
    yield form("x cu_seqlens cp_rank cp_size", "rank-1of[23]")
    whole = "q k v q_weight k_weight eps cos_sin positions k_cache v_cache slots k_scale v_scale"
    of_all = "rms-near-eps rms-zero block-12 padding-some range-past"
    yield form(whole, of_all, table_dtype="float32", cache_dtype=fp8, key="cached")


FORMS = (
    *_main_forms("half", "bhsd"),
    *_main_forms("interleaved", "bshd"),
    *(form for pairing in PAIRINGS for form in _other_forms(pairing)),
    *(form for dialect in DIALECTS for form in _dialect_forms(dialect)),
    *_fused_forms(),
)

# The frozen core is a part of the standard set: the smallest cases that cover as much.
CORE_GLOBS = (
    "default/d8/*/bhsd-half/float32",
    "default/d8/edges/bhsd-half",
    "default/d8/near/bhsd-half",
    "default/d8/edges/bshd-interleaved/*float[13]?",
    "default/d8/edges/bhsd-half-compact",
    "default/d8/edges/bshd-interleaved-compact/float32",
    "default/d10-r6/prefill/b??d-*d/float32",
    "default/d10-r6/edges/bhsd-half/float32",
    "rotate/default/d2/edges",
    "rotate/default/d128/one-head/bhsd-half",
    "rotate/default/d64-r16/huge/bhsd-half/bfloat16",
    "rotate/default/d64-r16/tiny/bhsd-half/float16",
    "rotate/default/d8/edges/*half*/float32",
    "rotate/default/d10-r6/edges/bhsd-half-trailing*/float32",
    "rotate/linear/s8/decode/bhsd-half/float32",
    "rotate/llama3/s8/decode/bhsd-half/float32",
    "rotate/yarn/high-clamp/*/float32",
    "rotate/ntk/a2.5",
    "rotate/dynamic/s7.5/length-30[01]",
    "rotate/longrope/attention-factor/length-25[67]",
    "rotate/proportional/whole/edges",
    "apply/default/d8/edges/*-half-*[dst]-*/float32",
    "apply/default/d8/edges/bhsd-*ed/float32",
    "apply/default/d8/prefill/*-half-*-cache*/float32",
    "apply/default/d64-r16/integers/bhsd-half-compact/bfloat16",
    "table/default/d8/edges/bhsd-*[d]/float32",
    "table/*/[as][48]/decode/bhsd-half-compact/float32",
    "table/yarn/high-clamp/prefill",
    "table/ntk/a2.5/prefill",
    "attention/default/d8/gaps/*half*/float32",
    "attention/default/d8/decode",
    "permute/default/d10-r6/heads-6-3/*/float32",
)
_FUSED_CORE = (
    "rms-near-eps/thd-half-compact-*/float32",
    "range-past/thd-half-compact-*/float32",
    "amax-zero/*/float32",
    "edges/*/float32",
    "rank-1of3/thd-half-compact-*/float32",
    "padding-some/*cachedkey*/float32",
)


@cache
def standard_cases(thorough: bool = False) -> tuple[Case, ...]:
    """`thorough` keeps every case of every form that a file can hold."""
    return _storable(
        case
        for form in FORMS
        for case in cases_for(form.signature, form.capabilities)
        if thorough or any(map(case.matches, form.kept))
    )


def in_core(case: Case) -> bool:
    return any(map(case.matches, _FUSED_CORE if case.signature.stages else CORE_GLOBS))


def core_cases() -> list[Case]:
    return list(filter(in_core, standard_cases()))


def model_cases(model: Model, thorough: bool = False) -> tuple[Case, ...]:
    """The model's parameters in each scope, with its own conventions and with either pairing."""
    rope = model.layers[0].rope
    own = Capabilities(
        converted_weights=True, **{name: getattr(rope, name) for name in CONVENTIONS}
    )
    # A file of a model's own size would be too large to hand round.
    model = replace(model, layers=tuple(replace(layer, heads=None) for layer in model.layers))
    plain = replace(own, window="leading", output="same")
    rotate = "q k positions" if rope.xpos else _ROTATE
    cases: list[Case] = []
    for capabilities in dict.fromkeys([own, *(replace(plain, pairing=name) for name in PAIRINGS)]):
        for inputs in (rotate, _APPLY, "positions", _SHIFT, _ATTEND, "wq wk"):
            form = _form(inputs, _MODEL_FULL if inputs == rotate else _MODEL_BRIEF)
            try:
                every = cases_for(form.signature, capabilities, model)
            except InputError:  # no kernel of this scope can serve the model, as with axes
                continue
            cases += [case for case in every if thorough or any(map(case.matches, form.kept))]
    return _storable(cases)


def _storable(cases: Iterable[Case]) -> tuple[Case, ...]:
    by_id = {
        case.id: case
        for case in cases
        if case.portable
        and case.probe.tokens
        and not case.probe.large
        and not (
            case.signature.whole_cache
            and case.probe.reach * case.rope.rotary_dim > 2 * _CACHE_ENTRIES
        )
    }
    return tuple(by_id[name] for name in sorted(by_id))
