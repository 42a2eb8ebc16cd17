"""Generating, opening, verifying and freezing."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from hashlib import sha256
from itertools import product
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from golden.files import (
    CORE,
    cases,
    edited,
    fused_cases,
    generate,
    manifest,
    rewritten,
    ropespec,
    tensors,
    tree,
)

from ropespec.oracle.cases.axes import AXES
from ropespec.oracle.golden import entry, freezing, selection
from ropespec.oracle.golden.manifest import SCHEMA, open_set
from ropespec.spec.call.parameters import TABLE_KINDS
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.channels import PAIRINGS, TABLE_FORMS
from ropespec.spec.precision import FORMATS
from ropespec.spec.rope import CONVENTIONS
from ropespec.spec.scalings import SCALINGS
from ropespec.spec.storage.layout import LAYOUTS
from ropespec.spec.validation import InputError

FEW = "rotate/default/d8/edges/bhsd-half"
OTHERS = "table/default/d8/edges/bhsd-half-compact"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("set"), "-k", FEW)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "set")


def test_the_core_set_is_what_the_spec_gives():
    run = ropespec("vectors", "verify")
    assert run.status == 0, f"if the change is meant, run `ropespec vectors freeze`\n{run.out}"
    assert {path.name for path in CORE.iterdir()} == {
        "manifest.json",
        *(c["file"] for c in cases() + fused_cases()),
    }
    assert sum(path.stat().st_size for path in CORE.iterdir()) < 5e6


@pytest.mark.slow
def test_no_standard_vector_has_changed_within_this_version(tmp_path):
    ledger = shutil.copy(freezing.LEDGER, tmp_path)
    frozen = freezing.freeze(
        selection.standard_cases(), core=tmp_path / "core", ledger=Path(ledger)
    )
    assert frozen == freezing.read_ledger()
    assert tree(tmp_path / "core") == tree(CORE)


@pytest.mark.parametrize("chosen", [selection.standard_cases, selection.core_cases])
def test_every_scope_and_variant_is_covered(chosen):
    every = chosen()

    def seen(key):
        return set(map(key, every))

    scopes = {"apply", "rotate", "table", "shift", "attention", "permute"}
    assert seen(lambda case: case.signature.scope.name) == scopes
    assert seen(lambda case: (case.signature.scope.name, case.rope.pairing)) == {
        *product(scopes, PAIRINGS)
    }
    assert seen(lambda case: case.rope.scaling.rope_type) == set(SCALINGS)
    assert seen(lambda case: case.signature.layout) == set(LAYOUTS)
    assert seen(lambda case: case.signature.table) == set(TABLE_FORMS)
    assert seen(lambda case: case.signature.table_kind) == {None, *TABLE_KINDS}
    assert seen(lambda case: case.dtype) == set(FORMATS)
    for name, choices in CONVENTIONS.items():
        assert {getattr(case.rope, name) for case in every} == set(choices)
    assert seen(lambda case: case.variant) >= {*AXES, "xpos", "alibi", "real", "trailing-mla"}
    assert [glob for glob in selection.CORE_GLOBS if not any(c.matches(glob) for c in every)] == []


def test_the_manifest_says_what_a_stranger_needs():
    schema = json.loads(SCHEMA.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    jsonschema.validate(manifest(CORE), schema)
    for case in cases():
        assert sha256((CORE / case["file"]).read_bytes()).hexdigest() == case["sha256"]
        assert case["purpose"] and case["clauses"].keys() <= all_clauses().keys()
        assert tensors(case).keys() >= set(case["inputs"])
    for case in cases(scope="rotate"):
        assert tensors(case).keys() >= {"x", "positions", "expected", "budget", "norm_budget"}
        assert case["clauses"]["rotation"] == all_clauses()["rotation"].digest


SAMPLE = "d8/[en][de][ga]*/bhsd-half*"  # the probes `edges` and `near`
GENERATE = """
import sys
from ropespec.cli import app
app(["vectors", "generate", *sys.argv[1:]], standalone_mode=False)
assert "torch" not in sys.modules
"""


def test_generation_does_not_depend_on_the_process(tmp_path):
    from numpy._core._multiarray_umath import __cpu_dispatch__ as optional_features

    other = {
        "PYTHONHASHSEED": "4242",
        "OMP_NUM_THREADS": "3",
        "NPY_DISABLE_CPU_FEATURES": " ".join(optional_features),
    }
    subprocess.run(
        [sys.executable, "-c", GENERATE, tmp_path / "a", "-k", SAMPLE],
        env=os.environ | other,
        check=True,
    )
    here = generate(tmp_path / "b", "-k", SAMPLE)
    assert len(cases(here)) > 50
    assert tree(tmp_path / "a") == tree(here)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: bytes([content[0] ^ 64]) + content[1:],
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        None,
    ],
)
def test_verify_names_a_damaged_file(folder, damage):
    hurt, *whole = (case["file"] for case in cases(folder))
    path = folder / hurt
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    run = ropespec("vectors", "verify", folder)
    assert run.status == 1
    assert hurt in run.out and not any(name in run.out for name in whole)
    assert ropespec("vectors", "judge", folder, folder).status == 2
    assert ropespec("vectors", "export", folder, folder / "v.h").status == 2
    assert ropespec("vectors", "verify", generate(folder, "-k", FEW)).status == 0


@pytest.mark.parametrize("name", ["x", "positions", "expected", "rounded", "budget", "norm_budget"])
def test_verify_sees_past_a_matching_checksum(folder, name):
    with rewritten(folder) as stored:
        stored[name].view(np.uint8).flat[0] ^= 1
    run = ropespec("vectors", "verify", folder)
    assert run.status == 1
    assert f"{cases(folder)[0]['file']} differs from the spec in the tensors {name}\n" in run.out


@pytest.mark.parametrize(
    "change",
    [
        lambda case: case["config"].update(rope_theta=10000),
        lambda case: case["config"].update(rotary_dim=7),
        lambda case: case["clauses"].update(rotation="0" * 64),
        lambda case: case["recipe"].update(tokens=10**12),
        lambda case: case["recipe"].update(data="other"),
        lambda case: case.update(pairing="interleaved"),
        lambda case: case.update(variant="reverse"),
        lambda case: case.update(layout="bshd"),
    ],
)
def test_verify_names_a_case_whose_entry_was_changed(folder, change):
    with edited(folder) as document:
        change(document["cases"][1])
    run = ropespec("vectors", "verify", folder)
    assert run.status == 1
    assert run.out.startswith(cases(folder)[1]["id"]) and "1 differences" in run.out


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.update(format=2, cases=7), "upgrade ropespec"),
        (lambda m: m.update(cases=[]), "not a manifest"),
        (lambda m: m["cases"][0].pop("sha256"), "sha256"),
        (lambda m: m["cases"].append(m["cases"][0]), "two cases"),
        (lambda m: m["cases"][0].update(file="../a.safetensors"), "inside the folder"),
        (lambda m: m["cases"][0].update(file="/tmp/a.safetensors"), "inside the folder"),
        (lambda m: m["cases"][0].update(file="..\\a.safetensors"), "inside the folder"),
        (lambda m: m["cases"][0].update(file="link.safetensors"), "leaves the folder"),
    ],
)
def test_a_bad_manifest_is_refused_by_every_command(folder, change, cause):
    outside = shutil.copy(folder / cases(folder)[0]["file"], folder.parent / "a.safetensors")
    (folder / "link.safetensors").symlink_to(outside)
    with edited(folder) as document:
        change(document)
    before = tree(folder)
    for command in (["verify"], ["judge", folder], ["export", folder / "v.h"], ["generate"]):
        run = ropespec("vectors", command[0], folder, *command[1:], "-k", FEW)
        assert run.status == 2 and cause in run.err and run.err.count("\n") == 1
    assert tree(folder) == before and outside.exists()


@pytest.mark.parametrize("content", ["", "{", "[]", '{"name": "a web app"}', "[" * 10**5], ids=len)
def test_a_foreign_manifest_is_neither_read_nor_replaced(tmp_path, content):
    (tmp_path / "manifest.json").write_text(content)
    assert ropespec("vectors", "verify", tmp_path).status == 2
    assert ropespec("vectors", "generate", tmp_path, "-k", FEW).status == 2
    assert tree(tmp_path) == {"manifest.json": content.encode()}


def test_a_set_opens_with_fields_and_ids_that_this_release_never_had(folder):
    with edited(folder) as document:
        document["later"] = document["cases"][0]["later"] = document["cases"][0]["recipe"]["z"] = 1
        document["cases"][0]["id"] = "rotate/default/gone/forgotten/bhsd-half/bfloat16"
    assert open_set(folder).entries[0].case.rope.head_dim == 8


@pytest.mark.parametrize("step", ["golden", 0, 1, 4])
def test_an_interrupted_generation_leaves_the_earlier_set(folder, monkeypatch, step):
    """It is stopped while it computes, and before a rename: the last of them is the manifest's."""
    owner, name = (entry, "golden") if step == "golden" else (Path, "replace")
    real, calls = getattr(owner, name), iter(range(2 if step == "golden" else step))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return real(*arguments)

    before = tree(folder)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, interrupted)
        assert ropespec("vectors", "generate", folder, "-k", OTHERS).status not in (0, 2)
    assert tree(folder).items() >= before.items()
    assert ropespec("vectors", "verify", folder).status == 0
    assert tree(generate(folder, "-k", OTHERS)) == tree(generate(folder / "../b", "-k", OTHERS))


def test_generation_removes_only_its_own_files(folder):
    changed, *own = (case["file"] for case in cases(folder))
    theirs = {"notes.txt": b"a", "weights.safetensors": b"b", changed: b"c"}
    for name, content in theirs.items():
        (folder / name).write_bytes(content)
    with edited(folder) as document:
        listed = {"file": "weights.safetensors", "sha256": sha256(b"b").hexdigest()}
        document["cases"].append(document["cases"][0] | listed | {"id": "a/b/c/d/e/f"})
    after = tree(generate(folder, "-k", OTHERS))
    assert after.items() >= theirs.items() and not after.keys() & set(own)


def test_generation_does_not_write_over_a_strangers_file(original, tmp_path):
    name = cases(original)[0]["file"]
    (tmp_path / name).write_bytes(b"mine")
    assert ropespec("vectors", "generate", tmp_path, "-k", FEW).status == 2
    assert tree(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("option", [("-k", "nothing"), ("--precision", "fp8"), ("--model", "?")])
def test_bad_options_write_nothing(tmp_path, option):
    assert ropespec("vectors", "generate", tmp_path / "set", *option).status == 2
    assert not tree(tmp_path)


def test_a_long_generation_shows_progress_in_a_log(tmp_path, monkeypatch):
    monkeypatch.setattr("ropespec.cli.common._MANY_ITEMS", 10)
    run = ropespec("vectors", "generate", tmp_path, "-k", "apply/*/d8/prefill")
    assert run.status == 0 and run.err.count("generating: ") >= 10


def test_a_models_set_has_its_parameters_and_verifies(tmp_path):
    scaling = {"rope_type": "yarn", "factor": 3.0, "original_max_position_embeddings": 500}
    config = {"head_dim": 12, "rope_theta": 777.0, "max_position_embeddings": 1500}
    (tmp_path / "config.json").write_text(json.dumps(config | {"rope_scaling": scaling}))
    folder = generate(tmp_path / "set", "--model", tmp_path, "-k", "float32", "--precision", "fp32")
    for case in cases(folder):
        assert case["config"].items() >= config.items()
        assert case["config"]["rope_scaling"].items() >= scaling.items()
    assert len({case["scope"] for case in cases(folder)}) == 6
    assert manifest(folder)["precision"] == "fp32"
    assert ropespec("vectors", "verify", folder).status == 0


def test_a_change_raises_the_version_and_an_id_is_never_reused(tmp_path):
    first, second = [case for case in selection.core_cases() if case.matches(FEW)][:2]

    def freeze(*chosen, restart=False):
        version = freezing.freeze(chosen, restart, tmp_path / "core", tmp_path / "ledger").version
        assert manifest(tmp_path / "core")["version"] == version
        return version

    assert freeze(first, second, restart=True) == freeze(first, second) == 1
    assert freeze(first) == 2
    with pytest.raises(InputError, match=second.id):
        freeze(first, replace(second, rope=replace(second.rope, base=99)))
    assert freeze(first, second) == 3


def test_a_core_set_that_the_suite_has_left_behind_is_noticed(monkeypatch):
    dropped, changed, added = selection.core_cases()[:3]
    core = open_set(CORE)
    core = replace(core, entries=core.entries[:2])
    changed = replace(changed, probe=replace(changed.probe, tokens=3))
    monkeypatch.setattr(freezing, "core_cases", lambda: [changed, added])
    named = [line.partition(":")[0] for line in freezing.core_drift(core)]
    assert named == [dropped.id, changed.id, added.id]


def test_a_model_whose_angles_are_all_zero(tmp_path):
    config = tmp_path / "config.json"
    config.write_text('{"head_dim": 2, "rope_theta": 2, "max_position_embeddings": 1}')
    folder = generate(tmp_path / "set", "--model", config)
    assert cases(folder, scope="table") and ropespec("vectors", "verify", folder).status == 0
