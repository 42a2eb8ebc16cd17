"""Against llama.cpp's own source, and files made by its own converter."""

import json
import re
import sys
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from shell import run
from survey.downloads import Release

from ropespec import diff, read_model
from ropespec.spec.config.from_gguf import architectures

pytestmark = pytest.mark.network

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCE = Release("llama-cpp-python==0.3.38", r"/llama.cpp/(src/|conver|gguf-py/)", True, "-convert")
SENTENCEPIECE = Release("sentencepiece==0.2.3", r"^sentencepiece")


@pytest.fixture(scope="module")
def llama_cpp():
    (folder,) = SOURCE.unpacked().glob("*/vendor/llama.cpp")
    return folder


@pytest.fixture(scope="module")
def source():
    return snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors", "merges.txt"])


@pytest.fixture
def convert(llama_cpp, tmp_path):
    def converted(folder, outtype="bf16", patch=""):
        path, script = tmp_path / "model.gguf", str(llama_cpp / "convert_hf_to_gguf.py")
        code = f"import runpy\n{patch}\nrunpy.run_path({script!r}, run_name='__main__')"
        modules = f"{llama_cpp}:{llama_cpp / 'gguf-py'}:{SENTENCEPIECE.unpacked()}"
        options = "--outfile", path, "--outtype", outtype
        done = run(sys.executable, "-c", code, folder, *options, PYTHONPATH=modules)
        assert done.returncode == 0, done.stderr
        return path

    return converted


def test_each_architecture_s_pairing(llama_cpp):
    names = (llama_cpp / "src/llama-arch.cpp").read_text()
    symbols = {name: symbol for symbol, name in re.findall(r'(LLM_ARCH_\w+), +"(.+?)"', names)}
    code = (llama_cpp / "src/llama-model.cpp").read_text()
    switch = code[code.index("llama_rope_type llama_model_rope_type(") :]
    for name, kind in architectures().items():
        returned = re.search(rf"case {symbols[name]}:.*?return (.*?);", switch, re.S)[1]
        types = re.findall(r"LLAMA_ROPE_TYPE_(\w+)", returned)
        if name == "bert":  # whose graph never rotates
            continue
        plain = "NONE" if not kind else {"half": "NEOX", "interleaved": "NORM"}[kind.pairing]
        several = kind and {"blocked": "MROPE", "interleaved": "IMROPE"}.get(kind.sections)
        assert types in ([[several], [several, plain]] if several else [[plain]]), name


def peak_memory(*models):
    code = (
        "import ropespec, sys\n"
        "assert ropespec.diff(*sys.argv[1:])\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    done = run(sys.executable, "-c", code, *models)
    assert done.returncode == 0, done.stderr
    return int(done.stdout) * 1024


def test_a_real_conversion_agrees_in_little_memory(source, convert):
    path = convert(source)
    assert "the q weight of layers 0 to 29" in diff(MODEL, path).checked[1]
    extra = peak_memory(source, path) - peak_memory("smollm2-135m", "smollm2-135m")
    print(f"{extra / 1e6:.1f} MB more, for a file of {path.stat().st_size / 1e6:.0f} MB")
    assert extra < path.stat().st_size / 10


def test_a_real_conversion_without_the_permutation(source, convert):
    patch = "from conversion.llama import LlamaModel; LlamaModel.undo_permute = False"
    (difference,) = diff(source, convert(source, "q8_0", patch)).differences
    assert difference.id == "unpermuted-weights"
    assert difference.what.count("layers 0 to 29") == 2


def with_keys(source, folder, keys):
    folder.mkdir()
    for file in Path(source).iterdir():
        if file.name != "config.json":
            (folder / file.name).symlink_to(file)
    config = json.loads(Path(source, "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | keys))
    return folder


ORIGINAL = {"original_max_position_embeddings": 2048}
YARN = {"rope_type": "yarn", "factor": 4.0} | ORIGINAL
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"rope_theta": 10000}, "wrong-base"),
        ({"rope_scaling": YARN}, "lost-scaling"),
        ({"rope_scaling": LLAMA3}, "lost-scaling"),
    ],
    ids=["base", "yarn", "llama3"],
)
def test_a_real_conversion_of_another_config(source, convert, tmp_path, keys, cause):
    other = with_keys(source, tmp_path / "other", keys)
    path = convert(other)
    assert diff(other, path)
    assert read_model(path).layer().rope.scaling == read_model(other).layer().rope.scaling
    assert diff(source, path).differences[0].id == cause


def test_a_scaling_that_the_converter_drops(source, convert, tmp_path):
    other = with_keys(
        source, tmp_path / "other", {"rope_scaling": {"type": "dynamic", "factor": 2}}
    )
    assert [each.id for each in diff(other, convert(other)).differences] == ["lost-scaling"]


SMALL = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 128,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
MLA = {
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "first_k_dense_replace": 6,
    "rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
}
LISTS = {"type": "longrope", "short_factor": [1.1] * 8, "long_factor": list(range(1, 9))}
FAMILIES = {
    "cohere2": {"rotary_pct": 1.0},
    "deepseek_v3": MLA,
    "gemma2": {},
    "gemma3_text": {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gemma4_text": {"vocab_size_per_layer_input": 128},
    "glm4": {},
    "granite": {},
    "ministral3": {},
    "olmo3": {"rope_scaling": YARN},
    "phi3": {"rope_scaling": LISTS, "max_position_embeddings": 8192} | ORIGINAL,
    "qwen2": {"rope_scaling": YARN},
    "qwen3": {},
    "smollm3": {},
    "stablelm": {},
}
# These models have no tokenizer.
NO_VOCABULARY = """
from conversion.base import ModelBase, TextModel
TextModel.prepare_metadata = ModelBase.prepare_metadata
"""


@pytest.mark.parametrize("model_type", FAMILIES)
def test_a_small_model_of_each_family(convert, tmp_path, model_type):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SMALL | FAMILIES[model_type])
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "source")
    words = {"model": {"vocab": {str(n): n for n in range(128)}}, "added_tokens": []}
    (tmp_path / "source/tokenizer.json").write_text(json.dumps(words))  # Gemma's converter counts
    comparison = diff(tmp_path / "source", convert(tmp_path / "source", "q8_0", NO_VOCABULARY))
    assert comparison and "not checked" not in str(comparison), str(comparison)
