"""Conventions and parameters, found from kernels whose true ones are known by construction."""

import pytest
import recipes
import torch
from detect import subjects

import ropespec
from ropespec.conformance.detect import Detection, Identity, identify


def found(kernel, head_dim=None, layout=None):
    identity = identify(kernel, getattr(kernel, "__name__", "kernel"), head_dim, layout)
    assert isinstance(identity, Identity), identity
    assert identity.confirmed
    return identity


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


HALF, NEIGHBOURS = {"pairing": "half"}, {"pairing": "interleaved"}
CONVENTIONS = [
    ("tiled", {"layout": "bhsd", **HALF, "table": "tiled"}),
    ("complex_table", {"layout": "bshd", **NEIGHBOURS, "shared_table": True, "empty": False}),
    ("by_angles", {"layout": "sbhd", **HALF, "table": "tiled", "shared_table": True}),
    (
        "trailing_reverse",
        {"layout": "bshd", **NEIGHBOURS, "table": "repeated", "window": "trailing"}
        | {"direction": "reverse", "partial": True},
    ),
    ("flat_in_place", {"layout": "thd", **HALF, "inplace": True, "partial": True}),
    slow("stacked_cache", {**NEIGHBOURS, "table": "compact"}),
    ("deinterleaving", {**NEIGHBOURS, "output": "deinterleaved"}),
    slow("half_precision_only", {"dtypes": ("float16", "bfloat16"), "table_dtype": "float32"}),
    ("one_width", {**HALF, "table": "compact"}),
    ("configured", {"layout": "bshd", **NEIGHBOURS, "scalings": ("default", "linear", "llama3")}),
    slow("rope", {"layout": "sbhd", **HALF}),
    ("Cached", {"layout": "bhsd", "shared_table": True, "partial": True}),
    ("moving", {"layout": "bshd", **NEIGHBOURS}),
    slow("attending", {**NEIGHBOURS, "scalings": recipes.ALL_SCALINGS}),
    ("counting", {"layout": "bhsd", **NEIGHBOURS}),
    ("Lookup", {"table": "tiled"}),
    ("precompute", {"table": "compact"}),
]


@pytest.mark.parametrize(("name", "expected"), CONVENTIONS)
def test_the_convention_is_found(name, expected):
    options = found(getattr(subjects, name)).options
    assert {key: options.get(key) for key in expected} == expected
    for unusual in ("direction", "output", "window", "inplace"):
        assert options.get(unusual) == expected.get(unusual)


@pytest.mark.slow
@pytest.mark.parametrize("name", [getattr(each, "values", each)[0] for each in CONVENTIONS])
def test_the_printed_source_passes_the_suite(name):
    identity = found(getattr(subjects, name))
    names = {}
    exec(identity.adapter.source(identity.options, "detect.subjects"), names)
    report = ropespec.check(names[identity.adapter.name])
    assert report.verdict == "pass", report


def yarn(factor, original, **keys):
    usual = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
    unset = dict.fromkeys(["attention_factor", "mscale", "mscale_all_dim"])
    sizes = {"factor": factor, "original_max_position_embeddings": original}
    return {"rope_type": "yarn", **sizes, **usual, **unset, **keys}


LLAMA3 = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 8192}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1, 1.02, 1.1, 1.25, 1.3, 1.5, 1.75, 2],
    "long_factor": [1.5, 2, 3.25, 5, 8.5, 13, 21, 34],
    "original_max_position_embeddings": 1000,
    "factor": 262.144,
    "attention_factor": 1.19,
}


@pytest.mark.parametrize(
    ("head_dim", "width", "base", "scaling", "context"),
    [
        (128, 128, 500000, None, None),
        (80, 32, 25000, None, None),
        (64, 64, 1e6, {"rope_type": "linear", "factor": 2.5}, None),
        (64, 64, 5e5, LLAMA3 | {"low_freq_factor": 1, "high_freq_factor": 4}, None),
        (64, 64, 150000, yarn(32, 4096, truncate=False), None),
        (64, 64, 1e4, yarn(40, 4096, attention_factor=1.25), None),
        (32, 32, 1e4, {"rope_type": "dynamic", "factor": 2}, 3000),
        (16, 16, 1e4, LONGROPE, None),
        (64, 64, 1e6, {"rope_type": "proportional", "partial_rotary_factor": 0.25, "factor": 1}, 0),
    ],
)
def test_hard_coded_parameters_are_recovered(head_dim, width, base, scaling, context):
    model = found(subjects.own(head_dim, base, scaling, width, context), layout="bhsd").options[
        "model"
    ]
    assert (model["head_dim"], model["rotary_dim"], model["rope_theta"]) == (head_dim, width, base)
    expected = {key: value for key, value in (scaling or {}).items() if value is not None}
    fitted = model.get("rope_scaling", {})
    assert {key: fitted.get(key) for key in expected} == expected
    assert bool(fitted) == bool(scaling)
    assert not context or model["max_position_embeddings"] == context


def test_static_ntk_is_reported_as_the_base_that_it_cannot_be_told_from():
    identity = found(subjects.own(64, 1e4, {"rope_type": "ntk", "alpha": 4}), 64, "bhsd")
    assert identity.options["model"]["rope_theta"] == pytest.approx(1e4 * 4 ** (64 / 62), rel=2e-6)
    assert any("NTK" in note for note in identity.notes)


def test_the_base_is_found_through_bfloat16():
    def kernel(x, positions):
        assert x.dtype == torch.bfloat16
        return subjects.own(32, 5e5, pairing="interleaved", layout="thd")(x, positions)

    options = found(kernel, 32, "thd").options
    assert (options["model"]["rope_theta"], options["dtypes"]) == (5e5, ("bfloat16",))


def test_a_table_may_come_in_16_bits():
    def kernel(positions, config):
        return [table.bfloat16() for table in recipes.tables(positions, config)]

    assert found(kernel).options["table_dtype"] == "bfloat16"


def test_the_length_of_a_cache_is_found():
    model = found(subjects.Lookup(dim=32, rows=1500), 32).options["model"]
    assert (model["rope_theta"], model["max_position_embeddings"]) == (1e6, 1500)


def test_layouts_that_cannot_be_told_apart_are_named_and_can_be_chosen():
    assert any('layout="bshd"' in note for note in found(subjects.broadcasting).notes)
    assert found(subjects.broadcasting, layout="bshd").options["layout"] == "bshd"


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("lost_sign", "fail", "not a rotation"),
        ("idle", "fail", "unchanged"),
        ("off_by_one", "fail", "by 1 at position 0"),
        ("halved_exponent", "fail", "not the base's ladder"),
        ("harmonic", "undecided", "1, 0.5, 0.333333"),
        ("quartered", "undecided", "no layout"),
        ("broken", "undecided", "RuntimeError: no \\x1b[31mdevice"),
        ("weighted", "undecided", "'gains'"),
    ],
)
def test_nothing_is_guessed(name, verdict, words):
    result = identify(getattr(subjects, name), name, 32, "bhsd")
    assert isinstance(result, Detection)
    assert (result.verdict, result.source) == (verdict, None)
    assert words in str(result)


def test_one_right_result_gives_the_convention_but_does_not_confirm_it():
    identity = identify(subjects.forgotten_key, "forgotten_key", 32, "bhsd")
    assert (identity.confirmed, identity.options["table"]) == (False, "tiled")


def test_a_fault_in_long_calls_is_not_excused_by_an_option():
    options = found(subjects.rounded_positions, 32, "bhsd").options
    assert options["model"]["max_position_embeddings"] > 2**17
    assert not options.keys() & {"contiguous", "dtypes", "empty"}
