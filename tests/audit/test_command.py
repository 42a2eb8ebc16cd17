"""`ropespec audit`, its reports, and the survey."""

import json
import runpy
from importlib import import_module

import pytest
import torch
import transformers
from audit.models import MLA, YARN, build, causes, with_table
from shell import ROOT
from typer.testing import CliRunner

import ropespec
from ropespec.cli import app
from ropespec.conformance.audit.loading import audit_shrunken
from ropespec.conformance.report.html import page
from ropespec.conformance.report.markdown import markdown
from ropespec.spec.validation import InputError

slow = pytest.mark.slow
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setenv("USE_HUB_KERNELS", "NO")  # as the command does, but only for this test


def audit(*words):
    return CliRunner().invoke(app, ["audit", *map(str, words)], catch_exceptions=False)


def saved(folder, **changes):
    build(num_hidden_layers=1).save_pretrained(folder)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


def test_a_folder_and_every_report(tmp_path):
    paths = {form: tmp_path / f"report.{form}" for form in ("json", "markdown", "html")}
    options = [word for form, path in paths.items() for word in (f"--{form}", path)]
    result = audit(saved(tmp_path), "--dtype", "bfloat16", *options)
    assert result.exit_code == 0 and "LlamaForCausalLM in bfloat16" in result.stdout
    (entry,) = json.loads(paths["json"].read_text())["kernels"]
    assert entry["layers"] == [
        {"number": 0, "layer_type": None, "rotates": True, "verdict": "pass"}
    ]
    assert all(
        "rotated as the config says: 0" in paths[f].read_text() for f in ("markdown", "html")
    )


@slow
def test_a_model_s_name_stays_text():
    model = with_table(build(), lambda cos, sin, _: (cos, -sin))
    model.config.name_or_path = "<b>@all</b>"
    report = ropespec.audit(model)
    assert "<b>" not in page([report]) and "`<b>@all</b>`" in markdown([report])
    assert "layers      rX" in repr(report)


@slow
def test_the_file_is_the_standard_and_not_what_transformers_made_of_it(tmp_path):
    result = audit(saved(tmp_path, partial_rotary_factor=0.5))  # which Llama's code ignores
    assert result.exit_code == 1 and "[partial-rotary.whole-head]" in result.stdout


@slow
def test_no_code_that_comes_with_a_model_is_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    names = ("AutoConfig", "AutoModel", "AutoModelForCausalLM")
    own = {"auto_map": dict.fromkeys(names, "own.Own"), "architectures": ["Own"]}
    assert audit(saved(tmp_path, **own, attn_implementation="no-such-kernel")).exit_code == 0
    with pytest.raises(InputError, match="is never run"):
        audit(saved(tmp_path, **own, model_type="own"))
    assert not (tmp_path / "ran").exists()


@slow
def test_bad_input_is_refused_with_its_cause(tmp_path):
    with pytest.raises(InputError, match="has no RoPE"):
        audit("gpt2")
    with pytest.raises(InputError, match="--dtype"):
        audit("phi-2", "--dtype", "int8")
    with pytest.raises(InputError, match="--device"):
        audit("phi-2", "--device", "abacus")
    with pytest.raises(InputError, match="more than 512 layers"):
        audit(saved(tmp_path, num_hidden_layers=10**6), "--random-weights")
    (tmp_path / "params.json").write_text('{"dim": 64, "n_heads": 4, "n_layers": 1}')
    with pytest.raises(InputError, match="ropespec diff"):
        audit(tmp_path / "params.json")
    for part in ("vision", "indexer"):
        with pytest.raises(InputError, match=f"no {part} part: audit qwen3-vl, or"):
            audit(f"qwen3-vl:{part}")
    (saved(tmp_path) / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="could not be loaded"):
        audit(tmp_path)


@slow
@pytest.mark.parametrize(
    "keys",
    [
        {"model_type": "gptj"},
        {"model_type": "qwen2_vl", "text_config": {"num_hidden_layers": 2}},
        MLA | {"model_type": "deepseek_v3", "rope_parameters": YARN, "first_k_dense_replace": 1},
    ],
    ids=lambda keys: keys["model_type"],
)
def test_a_large_model_from_its_config_alone(keys, tmp_path):
    depth = {"gptj": {"n_layer": 2}, "deepseek_v3": {"num_hidden_layers": 2}}
    (tmp_path / "config.json").write_text(json.dumps(keys | depth.get(keys["model_type"], {})))
    result = audit(tmp_path / "config.json", "--dtype", "bfloat16")
    assert result.exit_code == 0 and "The weights are random" in result.stdout, result.stdout


@slow
def test_mla_whose_local_layers_have_wider_heads():
    config = transformers.AutoConfig.for_model("dots3_note_text", num_hidden_layers=3)
    assert audit_shrunken(config, None, torch.device("cpu"))
    with pytest.raises(InputError, match="needs per_layer_config"):
        ropespec.read_model({"model_type": "dots3_note_text"})


@pytest.mark.network
def test_a_real_model_passes_until_it_is_cast():
    assert audit(SMOL).exit_code == 0
    report = ropespec.audit(
        transformers.AutoModelForCausalLM.from_pretrained(SMOL).to(torch.bfloat16)
    )
    assert (report.verdict, causes(report)) == ("fail", ["frequency-buffer-downcast"])


@slow
def test_each_failure_of_the_survey_is_confirmed_without_ropespec(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    survey = import_module("survey_audit")
    for name, reproducer in survey.CONFIRMED.items():
        config = transformers.AutoConfig.for_model(name, **survey.REPAIRS.get(name, {}))
        assert survey.outcome(config, torch.float32)[0] == "fail"
        path = ROOT / "benchmarks" / "survey" / "reproducers" / f"{reproducer}.py"
        assert "ropespec" not in path.read_text()
        runpy.run_path(str(path))  # which asserts its own fault
