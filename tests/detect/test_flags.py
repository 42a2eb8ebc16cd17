"""Kernels with flags, whose meanings are known by construction."""

import json
import sys

import pytest
import typer
from detect import engines
from typer.testing import CliRunner

import ropespec
from ropespec.cli.detect import detect
from ropespec.conformance.detect import Detection, identify
from ropespec.conformance.detect.flags import for_each_setting, settings_of
from ropespec.conformance.detect.subject import Subject, Unreadable
from ropespec.conformance.targets import load_kernels
from ropespec.spec.validation import InputError

slow = pytest.mark.slow
HALF, NEIGHBOURS = {"pairing": "half"}, {"pairing": "interleaved"}


def settings(function, **held):
    return settings_of(Subject.of(function, "kernel").flags, held)


def test_what_is_a_flag():
    def kernel(
        x, cos, sin, interleaved, a: "bool | None", b=True, conjugate=0, n=1, m: int = 0
    ): ...

    defaults = {"interleaved": True, "a": True, "b": True, "conjugate": False}
    assert settings(kernel) == [defaults, *(defaults | {n: not v} for n, v in defaults.items())]
    assert len(settings(kernel, a=False)) == 8
    assert not any(setting["a"] for setting in settings(kernel, a=False))


@pytest.mark.parametrize("parameter", ["gains: list[bool]", "count: int", "slots", "a, b, e"])
def test_what_is_not_a_flag(parameter):
    exec(f"def kernel(x, cos, sin, {parameter}): ...", names := {})
    with pytest.raises(Unreadable, match="nothing is known to pass"):
        Subject.of(names["kernel"], "kernel")


def test_a_flag_that_the_kernel_lacks_is_refused():
    with pytest.raises(InputError, match="no flag 'neox': it has is_neox_style"):
        for_each_setting(engines.sglang_apply, "kernel", {"neox": True}, detect)


def test_a_flag_that_is_not_set_keeps_its_default_or_is_named():
    assert "not tested: enabled" in identify(engines.switched, "kernel", 16, "thd").notes[-1]
    unset = identify(engines.sglang_apply, "kernel")
    assert isinstance(unset, Detection) and "'is_neox_style'" in unset.reason


def case(name, flags, expected, marks=slow):
    return pytest.param(name, flags, expected, marks=marks, id=name)


FLASH = {"interleaved": True, "inplace": True, "conjugate": True}
IN_PLACE = {"inplace": True, "partial": True}


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        case(
            "vllm_op",
            {"is_neox": False, "inverse": True},
            NEIGHBOURS | IN_PLACE | {"direction": "reverse", "contiguous": None},
        ),
        case("vllm_static", {"is_neox_style": True}, HALF | {"partial": True}, ()),
        case("VllmModule", {"is_neox_style": False}, NEIGHBOURS | {"partial": True}),
        case("sglang_in_place", {"is_neox": True}, HALF | IN_PLACE | {"table_dtype": "float32"}),
        case("flashinfer_pos_ids", {"interleave": True}, NEIGHBOURS),
        case("flashinfer_ragged", {"interleave": False}, HALF),
        case("flash_attn", FLASH, NEIGHBOURS | IN_PLACE | {"direction": "reverse"}),
        case("counted_heads", {"traditional": True}, NEIGHBOURS | {"partial": True}),
    ],
)
def test_an_engines_signature(name, flags, expected):
    identity = identify(getattr(engines, name), name, layout="thd", flags=flags)
    assert identity.confirmed
    assert {option: identity.options.get(option) for option in expected} == expected
    exec(identity.adapter.source(identity.options, "detect.engines"), names := {})
    report = ropespec.check(names[identity.adapter.name], select="float16")
    assert report.verdict == "pass", report


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    app = typer.Typer()
    app.command()(detect)

    def run(name, *arguments):
        line = [f"detect.engines:{name}", "--json", str(tmp_path / "found.json"), *arguments]
        result = CliRunner().invoke(app, [*line, "--layout", "thd"], catch_exceptions=False)
        return result, json.loads((tmp_path / "found.json").read_text())["kernels"]

    return run


@slow
def test_every_setting_is_declared_and_all_can_be_pasted_into_one_file(run, tmp_path):
    result, found = run("unheard_of")
    assert result.exit_code == 0
    assert '  zipped=True   pass       pairing="interleaved"\n' in result.stdout
    assert '  zipped=False  pass       pairing="half"\n' in result.stdout
    (pasted := tmp_path / "pasted.py").write_text("\n".join(k["declaration"] for k in found))
    kernels = load_kernels(str(pasted))
    assert [kernel.capabilities.pairing for kernel in kernels] == ["interleaved", "half"]
    assert all(ropespec.check(kernel, select="float32") for kernel in kernels)


@slow
@pytest.mark.parametrize(
    ("name", "arguments", "status", "verdicts"),
    [
        ("wrong_when_interleaved", [], 1, ["pass", "fail"]),
        ("wrong_when_interleaved", ["--flag", "interleaved=false"], 0, ["pass"]),
        ("switched", [], 3, ["pass", "undecided"]),
        ("with_extras", [], 0, ["pass", "undecided"]),
        ("sectioned", [], 3, ["undecided"]),
    ],
)
def test_the_exit_status(run, name, arguments, status, verdicts):
    result, found = run(name, "--head-dim", "16", *arguments)
    assert (result.exit_code, [each["verdict"] for each in found]) == (status, verdicts)


def test_a_flag_is_true_or_false(run):
    with pytest.raises(InputError, match="NAME=true or NAME=false"):
        run("switched", "--flag", "enabled=2")
