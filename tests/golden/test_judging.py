"""Stored vectors through declared kernels, and against result files."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import recipes
import torch
from golden.files import (
    CORE,
    cases,
    edited,
    fused_cases,
    generate,
    part,
    rewritten,
    ropespec,
    tensors,
)
from recipes import ALL_SCALINGS, over_heads, rotate, turn
from safetensors.numpy import save_file

from ropespec.conformance.kernel import declare
from ropespec.conformance.stored import stored_plan
from ropespec.spec.validation import InputError

ONE = "rotate/default/d8/edges/bhsd-half"


def plain(x, positions, config):
    return rotate(x, positions, config)


def in_layout(layout, pairing="half"):
    return lambda q, k, positions, config: [
        rotate(t, positions, config, layout, pairing) for t in (q, k)
    ]


def from_offsets(x, offsets, config):
    return rotate(x, offsets[:, None] + torch.arange(x.shape[2]), config)


def packed(x, cu_seqlens, config):
    positions = torch.cat([torch.arange(length) for length in cu_seqlens.diff()])
    return rotate(x, positions, config, "thd")


def shared_key(q, k, positions, config):
    assert k.shape[1::2] == (1, config["rotary_dim"])
    cos, sin = map(over_heads, recipes.tables(positions, config))
    return turn(q, cos, sin, trailing=True), turn(k, cos, sin)


def tiled(q, k, cos, sin):
    cos, sin = (over_heads(table.chunk(2, -1)[1]) for table in (cos, sin))
    return turn(q, cos, sin), turn(k, cos, sin)


def cached(q, k, positions, cos_sin):
    cos, sin = cos_sin[positions][:, None].chunk(2, -1)
    return turn(q, cos, sin), turn(k, cos, sin)


def complex_table(x, freqs_cis):
    table = over_heads(freqs_cis, "bshd")
    return turn(x, table.real, table.imag, "interleaved", "complex")


def by_angles(x, angles):
    return turn(x, over_heads(angles.cos()), over_heads(angles.sin()))


def repeated(positions, config):
    return [table.repeat_interleave(2, -1) for table in recipes.tables(positions, config)]


def shift(x, old_positions, positions, config):
    return rotate(x, positions - old_positions, config, "sbhd")


def attention(q, k, v, positions, k_positions, config):
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    q, k = rotate(q, positions, config), rotate(k, k_positions, config)
    return recipes.attend(q, k, v, positions, k_positions).transpose(1, 2)


def prefill(q, k, v, positions, config):
    q, k, v = (tensor[None] for tensor in (q, k, v))
    return attention(q, k, v, positions[None], positions[None], config)[0]


def packed_attention(q, k, v, positions, cu_seqlens, config):
    pieces = (tensor.split(cu_seqlens.diff().tolist()) for tensor in (q, k, v, positions))
    return torch.cat([prefill(*each, config) for each in zip(*pieces, strict=True)])


def permute(wq, wk, heads, kv_heads):
    return [
        w.view(count, 2, -1, w.shape[-1]).transpose(1, 2).reshape(w.shape)
        for w, count in ((wq, heads), (wk, kv_heads))
    ]


EVERYTHING = {"scalings": ALL_SCALINGS, "partial": True}
KERNELS = {
    "plain": (plain, EVERYTHING),
    "bshd": (in_layout("bshd", "interleaved"), {"layout": "bshd", "pairing": "interleaved"}),
    "sbhd": (in_layout("sbhd"), {"layout": "sbhd", "dialect": "ggml"}),
    "thd": (in_layout("thd"), {"layout": "thd", **EVERYTHING}),
    "real": (plain, {"real_positions": True}),
    "shared": (plain, {"shared_table": True}),
    "offsets": (from_offsets, {}),
    "packed": (packed, {"layout": "thd"}),
    "mla": (shared_key, {"shared_key": True, "window": "trailing", "partial": True}),
    "tiled": (tiled, {"table": "tiled", "partial": True}),
    "wide-table": (tiled, {"table": "tiled", "table_dtype": "float32"}),
    "cache": (cached, {"layout": "thd", "partial": True}),
    "complex": (complex_table, {"layout": "bshd", "pairing": "interleaved"}),
    "angles": (by_angles, {}),
    "table": (repeated, {"table": "repeated", "layout": "thd", **EVERYTHING}),
    "shift": (shift, {"layout": "sbhd"}),
    "attention": (attention, {"layout": "bshd"}),
    "prefill": (prefill, {"layout": "thd"}),
    "packed-attention": (packed_attention, {"layout": "thd"}),
    "permute": (permute, {}),
}


def findings(function, folder=CORE, **options):
    plan = stored_plan(declare(function, **options), folder)
    return [plan.run(case) for case in plan.cases]


@pytest.mark.parametrize("name", KERNELS)
def test_a_correct_kernel_passes_and_a_wrong_one_fails(name):
    function, options = KERNELS[name]
    plan = stored_plan(declare(function, **options), CORE)
    assert plan.cases
    assert [f for f in map(plan.run, plan.cases) if f.status != "pass"] == []

    def mirrored(**arguments):
        results = function(**arguments)
        *others, last = results if isinstance(results, list | tuple) else [results]
        return [*others, last.flip(-1)]

    wrong = replace(plan, kernel=replace(plan.kernel, function=mirrored))
    assert [wrong.run(case).status for case in plan.cases[:2]] == ["fail"] * len(plan.cases[:2])


@pytest.mark.slow
def test_correct_kernels_pass_the_standard_set(tmp_path):
    generate(tmp_path)
    for name, (function, options) in KERNELS.items():
        assert {f.status for f in findings(function, tmp_path, **options)} == {"pass"}, name


def test_what_is_not_claimed_is_counted_as_not_tested():
    plan = stored_plan(declare(plain, dtypes=("float16",)), CORE)
    assert [case.id for case in plan.cases] == [f"{ONE}/float16"]
    assert plan.not_tested[-1].startswith(f"{len(cases() + fused_cases()) - 1} of the stored cases")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("set"), "-k", ONE)


def test_a_kernel_built_for_one_model_gets_only_its_parameters():
    model = {"head_dim": 8, "rope_theta": 12345.678}
    plan = stored_plan(declare(plain, model=model), CORE)
    assert {case.id.split("/")[2] for case in plan.cases} == {"d8"}


def test_the_stored_numbers_decide_and_are_checked_first(original, tmp_path):
    folder = shutil.copytree(original, tmp_path / "set")
    with rewritten(folder) as stored:
        stored["expected"][1, 2, 3, 4] += 5
    failed, *others = findings(plain, folder)
    assert (failed.violation.element.index, failed.grade) == ((1, 2, 3, 4), None)
    assert {finding.status for finding in others} == {"pass"}
    with rewritten(folder) as stored:
        del stored["norm_budget"]
    with pytest.raises(InputError, match="no tensor norm_budget"):
        findings(plain, folder)
    (folder / cases(folder)[0]["file"]).write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        findings(repeated, folder)


def test_a_grade_is_the_profile_whose_budgets_were_applied(original, tmp_path):
    def precise(x, positions, config):
        return rotate(x, positions, config, arithmetic="float64")

    assert {f.grade for f in findings(precise, original, precision="exact-angle")} == {"storage"}
    tight = generate(tmp_path, "-k", ONE, "--precision", "fp32")
    assert {f.grade for f in findings(precise, tight, precision="fp32")} == {"fp32"}
    assert [f.status for f in findings(plain, tight, precision="fp32")] == ["fail", "fail", "pass"]
    # A kernel is not held to more than it declares.
    assert [f.case for f in findings(plain, tight)] == [f"{ONE}/float32"]


def test_check_is_undecided_when_no_case_fits(original, tmp_path):
    source = (
        "import ropespec\n@ropespec.kernel(pairing='interleaved')\n"
        "def mine(x, positions, config):\n    return x\n"
    )
    (tmp_path / "mine.py").write_text(source)
    run = ropespec("check", tmp_path / "mine.py", "--vectors", original)
    assert run.status == 3 and "(4 with the other pairing)" in " ".join(run.out.split())


def judged(folder, outputs, *options):
    run = ropespec("vectors", "judge", folder, outputs, "--json", outputs / "r.json", *options)
    [report] = json.loads((outputs / "r.json").read_text())["kernels"]
    return run.status, report


@pytest.mark.parametrize("form", ["safetensors", "npy", "widened", "bits"])
def test_correctly_rounded_results_pass_in_every_scope(tmp_path, form):
    for case in cases():
        stored, path = tensors(case), tmp_path / case["file"]
        results = {name: part(stored, name, "rounded") for name in case["outputs"]}
        if form == "safetensors":
            save_file(results, path)
            continue
        for name, result in results.items():
            if form == "widened":
                result = np.asfortranarray(result.astype(">f8"))
            elif form == "bits" and result.itemsize == 2:
                result = result.view(np.uint16)
            np.save(path.with_suffix(".npy" if name == "y" else f".{name}.npy"), result)
    status, report = judged("core", tmp_path)
    assert (status, report["grade"], report["ran_on"]) == (0, "storage", "elsewhere")
    assert [finding["status"] for finding in report["findings"]] == ["pass"] * len(cases())


def longer_within_the_element_budgets(stored):
    slack = (stored["budget"] / np.abs(stored["expected"])).min(-1, keepdims=True)
    return (stored["expected"] * (1 + slack / 2)).astype(np.float32)


@pytest.mark.parametrize(
    ("write", "said"),
    [
        (lambda path, t: None, "no result"),
        (lambda path, t: np.save(path, t["x"]), "outside its budget"),
        (lambda path, t: np.save(path, t["rounded"] * np.nan), "outside its budget"),
        (lambda path, t: np.save(path, longer_within_the_element_budgets(t)), "norm"),
        (lambda path, t: np.save(path, t["rounded"][:1]), "shape"),
        (lambda path, t: np.save(path, t["expected"]), "float64, not float32"),
        (lambda path, t: np.save(path, np.array([{}])), "cannot read"),
        (lambda path, t: path.write_bytes(b"\x93NUMPY\x01\x00\x02\x00{("), "cannot read"),
        (lambda path, t: path.with_suffix(".safetensors").write_bytes(b"1"), "not a safetensors"),
        (lambda path, t: save_file(t, path.with_suffix(".safetensors")), "no tensor named y"),
        (
            lambda path, t: (np.save(path, t["rounded"]), path.with_suffix(".unsupported").touch()),
            "two results",
        ),
    ],
)
def test_one_bad_result_fails_the_set(original, tmp_path, write, said):
    for case in cases(original):
        path, stored = (tmp_path / case["file"]).with_suffix(".npy"), tensors(case, original)
        write(path, stored) if case["dtype"] == "float32" else np.save(path, stored["rounded"])
    status, report = judged(original, tmp_path)
    [failure] = [finding for finding in report["findings"] if finding["status"] != "pass"]
    assert (status, failure["case"], report["grade"]) == (1, f"{ONE}/float32", None)
    assert said in failure["message"]
    assert judged(original, tmp_path, "-k", "*float16")[0] == 0


def test_declining_every_case_is_undecided(original, tmp_path):
    for case in cases(original):
        (tmp_path / case["file"]).with_suffix(".unsupported").write_text("no")
    assert judged(original, tmp_path)[0] == 3
    assert ropespec("vectors", "judge", original, tmp_path / "absent").status == 2


def test_a_dialect_is_not_held_to_its_engine_s_earlier_reading(tmp_path):
    """Version 1 stored vLLM's proportional RoPE without its factor, as SGLang still has it."""
    folder = generate(tmp_path, "-k", "proportional/factor/prefill/*sglang*")
    with edited(folder) as document:
        document["cases"][0]["config"]["rope_dialect"] = "vllm"

    def held(dialect):
        options = {"scalings": ["proportional"], "table": "repeated", "dialect": dialect}
        return len(findings(repeated, folder, **options))

    assert (held("vllm"), held("sglang")) == (0, 1)
