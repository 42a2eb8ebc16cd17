import json
import math
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from formats.writing import (
    CONFIG,
    KEYS,
    LLAMA3,
    WIDTH,
    each,
    interleave,
    ladder,
    llama3_divisors,
    rotary,
    weights,
    write_folder,
    write_gguf,
    write_onnx,
)
from onnx import helper
from safetensors.numpy import save_file
from typer.testing import CliRunner

from ropespec import diff, read_model
from ropespec.cli import app
from ropespec.spec.config.presets import preset_names

SOURCE = weights(bias=True)
CONVERTED = each(SOURCE, interleave)
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}


def causes(comparison):
    return [difference.id for difference in comparison.differences]


@pytest.mark.parametrize("name", preset_names())
def test_a_model_is_the_same_as_itself(name):
    assert diff(name, name).verdict == "same"


def test_which_pairs_differ_and_from_where():
    (difference,) = diff(CONFIG, CONFIG | {"rope_theta": 400000}).differences
    gaps = ladder(4e5) - ladder(5e5)
    assert (difference.id, difference.pairs) == ("wrong-base", tuple(range(1, 8)))
    assert difference.position == math.ceil(0.1 / gaps.max())
    assert "500,000 in A and 400,000 in B" in difference.cause


@pytest.mark.parametrize(
    ("a", "b", "expected", "words"),
    [
        (LLAMA3, None, ["lost-scaling"], "B lacks A's llama3"),
        (None, YARN, ["lost-scaling", "wrong-amplitude"], "A lacks B's yarn"),
        (LLAMA3, LLAMA3 | {"factor": 32}, ["wrong-scaling"], "factor is 8.0 in A and 32.0 in B"),
        (YARN, YARN | {"truncate": False, "mscale": 1}, ["wrong-scaling"], "False in B [wrong"),
        (YARN, YARN | {"attention_factor": 1}, ["wrong-amplitude"], "1.13863 in A and 1 in B"),
        (LLAMA3, {"type": "linear", "factor": 8}, ["wrong-scaling"], "llama3 in A and linear in B"),
        ({"type": "dynamic", "factor": 2}, None, ["lost-scaling"], "in a call of 8,192 tokens"),
        ({"mrope_section": [4, 2, 2]}, {"mrope_section": [2, 2, 4]}, ["wrong-axes"], "2 to 5"),
        (None, {"partial_rotary_factor": 0.5}, ["wrong-rotary-dim"], "16 in A and 8 in B"),
    ],
)
def test_causes(a, b, expected, words):
    comparison = diff(CONFIG | {"rope_scaling": a}, CONFIG | {"rope_scaling": b})
    assert not comparison and causes(comparison) == expected
    assert words in " ".join(str(comparison).split())


def test_spellings_of_one_rotation_are_the_same(tmp_path):
    raised = {"rope.freq_base": 5e5 * 1000 ** (16 / 14), "context_length": 2**20}
    ntk = CONFIG | {"rope_scaling": {"type": "ntk", "alpha": 1000}}
    assert diff(ntk, write_gguf(tmp_path / "m.gguf", KEYS | raised))
    path = write_gguf(tmp_path / "m.gguf", KEYS, {"rope_freqs": llama3_divisors()})
    assert diff(CONFIG | {"rope_scaling": LLAMA3}, path)
    assert not diff(CONFIG | {"rope_scaling": LLAMA3 | {"factor": 8.01}}, path)


def test_longrope_s_two_lists_are_both_compared():
    block = YARN | {"rope_type": "longrope", "short_factor": [1] * 8, "long_factor": [4] * 8}
    for name in ("short_factor", "long_factor"):
        other = block | {name: [2, *block[name][1:]]}
        comparison = diff(CONFIG | {"rope_scaling": block}, CONFIG | {"rope_scaling": other})
        assert [(each.pairs, name in each.cause) for each in comparison.differences] == [
            ((0,), True)
        ]


def test_layer_types_are_matched_by_name():
    gemma = {"model_type": "gemma3_text", "rope_theta": 1e6, "rope_local_base_freq": 1e4}
    exchanged = gemma | {"rope_theta": 1e4, "rope_local_base_freq": 1e6}
    assert causes(diff(gemma, exchanged)) == ["wrong-base"] * 2
    (difference,) = diff(gemma, gemma | {"rope_local_base_freq": 1e6}).differences
    assert "sliding_attention" in difference.where


def test_lists_by_layer_number(tmp_path):
    config = CONFIG | {"no_rope_layers": [1, 1, 0]}
    for pattern, expected in (([True, True, False], []), ([True, False, True], ["wrong-layers"])):
        path = write_gguf(tmp_path / "m.gguf", KEYS | {"attention.rope_pattern": pattern})
        assert causes(diff(config, path)) == expected
    types = ["sliding_attention", "full_attention"]
    for model_type, expected in (("gemma3_text", ["wrong-layers"]), ("qwen2", [])):
        configs = ({"model_type": model_type, "layer_types": each} for each in (types, types[::-1]))
        assert causes(diff(*configs)) == expected


def test_mla_s_softmax_gain_and_its_indexer():
    plain = {"model_type": "deepseek_v32", "index_head_dim": 128, "rope_scaling": YARN}
    gains = [plain | {"rope_scaling": YARN | {"mscale": m, "mscale_all_dim": m}} for m in (1, 0.7)]
    assert causes(diff(*gains)) == ["wrong-softmax-scale"]
    (difference,) = diff(plain, plain | {"indexer_rope_interleave": True}).differences
    assert (difference.id, difference.where) == ("wrong-pairing", "the indexer part")


@pytest.mark.parametrize("quantised", [None, "F16", "BF16", "Q8_0", "Q4_0"])
def test_a_conversion_with_its_weights(tmp_path, quantised):
    source = write_folder(tmp_path / "source", CONFIG, SOURCE, shards=3)
    good = write_gguf(tmp_path / "good.gguf", KEYS, CONVERTED, quantised=quantised)
    bad = write_gguf(tmp_path / "bad.gguf", KEYS, SOURCE, quantised=quantised)
    assert diff(good, source) and "the k bias of layers 0 to 1" in diff(source, good).checked[1]
    assert causes(diff(source, bad)) == causes(diff(bad, source)) == ["unpermuted-weights"]


def only(key, rows):
    return CONVERTED | {key: rows}


def exchanged(rows, first, second):
    rows = rows.copy()
    rows[[first, second]] = rows[[second, first]]
    return rows


K, Q, BIAS = (1, "k", "weight"), (0, "q", "weight"), (1, "q", "bias")


@pytest.mark.parametrize(
    ("tensors", "cause", "what"),
    [
        (only(K, SOURCE[K]), "unpermuted-weights", "the k weight of layers 1"),
        (only(BIAS, SOURCE[BIAS]), "unpermuted-weights", "the q bias of layers 1"),
        (only(K, interleave(SOURCE[K], WIDTH // 2)), "wrong-permutation", "k weight of layers 1"),
        (only(K, interleave(SOURCE[K], WIDTH * 2)), "wrong-permutation", "k weight of layers 1"),
        (only(Q, exchanged(CONVERTED[Q], 50, 55)), "wrong-permutation", "q weight of layers 0"),
        (only(Q, interleave(CONVERTED[Q])), "double-permutation", "q weight of layers 0"),
        (
            only(Q, SOURCE[Q][np.argsort(interleave(np.arange(64)))]),
            "inverse-permutation",
            "layers 0",
        ),
    ],
    ids=range(7),
)
def test_one_misplaced_tensor(tmp_path, tensors, cause, what):
    source = write_folder(tmp_path, CONFIG, SOURCE)
    (difference,) = diff(source, write_gguf(tmp_path / "m.gguf", KEYS, tensors)).differences
    assert difference.id == cause and difference.what.endswith(what)


def test_an_architecture_that_keeps_the_pairing(tmp_path):
    source = write_folder(tmp_path, CONFIG, SOURCE, dtype=ml_dtypes.float8_e4m3fn)
    assert diff(source, write_gguf(tmp_path / "m.gguf", KEYS, SOURCE, "qwen2"))
    comparison = diff(source, write_gguf(tmp_path / "m.gguf", KEYS, CONVERTED, "qwen2"))
    assert causes(comparison) == ["needless-permutation"]


def test_rows_that_are_equal_zero_or_rescaled_raise_no_alarm(tmp_path):
    rows = SOURCE[Q].copy()
    rows[1], rows[2], rows[3:6] = rows[0], rows[0] * 1.001, 0
    rows[16:32, 0] += 300
    source = write_folder(tmp_path, CONFIG, SOURCE | {Q: rows})
    tensors = only(Q, interleave(rows) / 8)
    assert diff(source, write_gguf(tmp_path / "m.gguf", KEYS, tensors, quantised="Q4_0"))


def test_a_norm_s_weight_moves_too(tmp_path):
    key, norm = (0, "q_norm", "weight"), np.linspace(-0.5, 0.5, WIDTH)
    source = write_folder(tmp_path, CONFIG, SOURCE | {key: norm})
    assert diff(source, write_gguf(tmp_path / "m.gguf", KEYS, only(key, interleave(norm) + 1)))
    comparison = diff(source, write_gguf(tmp_path / "m.gguf", KEYS, only(key, norm + 1)))
    assert causes(comparison) == ["unpermuted-weights"]


def test_a_fused_projection_with_a_partial_rotation(tmp_path):
    q, k = SOURCE[Q], SOURCE[K]
    config = CONFIG | {"model_type": "phi3", "partial_rotary_factor": 0.5}
    source = write_folder(tmp_path, config, {(0, "qkv_proj", "weight"): np.vstack([q, k, -k])})
    window = np.arange(64).reshape(4, 16)
    window[:, :8] = window[:, [0, 4, 1, 5, 2, 6, 3, 7]]
    keys = KEYS | {"rope.dimension_count": 8}
    good = {Q: q[window.ravel()], (0, "k", "weight"): k[window[:2].ravel()]}
    assert diff(source, write_gguf(tmp_path / "m.gguf", keys, good))
    whole_heads = write_gguf(tmp_path / "m.gguf", keys, good | {Q: interleave(q)})
    assert causes(diff(source, whole_heads)) == ["wrong-permutation"]


def test_mla_s_shared_key(tmp_path):
    config = CONFIG | {"model_type": "deepseek_v3", "qk_nope_head_dim": 8, "qk_rope_head_dim": 8}
    q, latent = SOURCE[Q], SOURCE[K]
    tensors = {(0, "q_b_proj", "weight"): q, (0, "kv_a_proj_with_mqa", "weight"): latent}
    source = write_folder(tmp_path, config, tensors)
    for rows, expected in ((latent, []), (interleave(latent, 8), ["needless-permutation"])):
        tensors = {(0, "q_b", "weight"): q, (0, "kv_a_mqa", "weight"): rows}
        path = write_gguf(
            tmp_path / "m.gguf", KEYS | {"rope.dimension_count": 8}, tensors, "deepseek2"
        )
        assert causes(diff(source, path)) == expected


def test_mistral_s_own_files_beside_those_for_transformers(tmp_path):
    source, params = write_folder(tmp_path, CONFIG, SOURCE), tmp_path / "params.json"
    params.write_text(json.dumps({"dim": 64, "n_heads": 4, "n_kv_heads": 2, "rope_theta": 5e5}))
    for tensors, verdict in ((CONVERTED, "same"), (SOURCE, "different")):
        named = {"layers.{}.attention.w{}.{}".format(*key): rows for key, rows in tensors.items()}
        save_file(named, tmp_path / "consolidated.safetensors")
        assert diff(source, params).verdict == verdict
        assert (
            diff(source / "model.safetensors", source / "consolidated.safetensors").verdict
            == verdict
        )


def test_weights_in_onnx(tmp_path):
    source, nodes = write_folder(tmp_path, CONFIG, SOURCE), [rotary(interleaved=1)]
    for name in "qk":
        where = f"/model/layers.0/self_attn/{name}_proj/MatMul"
        nodes.append(helper.make_node("MatMul", ["x", f"onnx::{name}"], [name], where))
    for tensors, expected in ((CONVERTED, []), (SOURCE, ["unpermuted-weights"])):
        stored = {f"onnx::{name}": tensors[0, name, "weight"].T for name in "qk"}
        comparison = diff(source, write_onnx(tmp_path / "m.onnx", None, nodes, tensors=stored))
        assert causes(comparison) == expected and not comparison.doubts


def test_a_permutation_that_cannot_be_checked_is_not_passed(tmp_path):
    converted = write_gguf(tmp_path / "m.gguf", KEYS, CONVERTED)
    other = write_folder(tmp_path / "other", CONFIG, weights(seed=1))
    pickled = write_folder(tmp_path / "pickled")
    (pickled / "pytorch_model.bin").write_bytes(b"not to be opened")
    assert [diff(folder, converted).verdict for folder in (other, pickled)] == ["undecided"] * 2
    assert "pickle" in diff(pickled, converted).doubts[0]
    on_the_hub = replace(read_model(write_folder(tmp_path / "cache")), from_hub=True)
    assert "hf download" in diff(on_the_hub, converted).doubts[0]
    # These need no permutation, or have no weights to permute.
    for comparison in (
        diff(other, write_folder(tmp_path, CONFIG, SOURCE)),
        diff(CONFIG, converted),
    ):
        assert comparison and "was not checked" in comparison.notes[0]
    assert causes(diff(CONFIG, CONFIG | {"rope_interleave": True})) == ["wrong-pairing"]


@pytest.mark.parametrize(
    ("tensors", "status", "verdict"),
    [(CONVERTED, 0, "same"), (SOURCE, 1, "different"), (weights(seed=1), 3, "undecided")],
    ids=range(3),
)
def test_the_command(tmp_path, tensors, status, verdict):
    paths = (
        write_folder(tmp_path, CONFIG, SOURCE),
        write_gguf(tmp_path / "m\x1b.gguf", KEYS, tensors),
    )
    result = CliRunner().invoke(app, ["diff", *map(str, paths), "--json", str(tmp_path / "out")])
    assert (result.exit_code, result.stdout.split()[0]) == (status, verdict.upper())
    assert "\x1b" not in result.stdout
    assert json.loads((tmp_path / "out").read_text())["verdict"] == verdict
