import re

import matplotlib.image
import pytest
from typer.testing import CliRunner

from ropespec.cli import app
from ropespec.spec.config.presets import preset_names


def explain(*words):
    result = CliRunner().invoke(app, ["explain", *map(str, words)], catch_exceptions=False)
    return re.sub(" +", " ", result.stdout)


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_is_explained_with_its_source(preset):
    assert re.search(r"source: .+\n(.*\n)* base [\d,]+ \w", explain(preset))


def test_the_slowest_wavelength_and_the_reach_of_16_bits():
    text = explain("llama-2-7b")
    assert "0 to 63 unscaled 6.28 to 54,410" in text  # 2 pi 10000^(126/128)
    assert "bfloat16 257 32" in text and "float16 2,049 256" in text
    assert "Every dialect agrees" in text


def test_llama3s_bands():
    # Wavelengths pass 8192 / 4 after pair 28, and 8192 after pair 34.
    text = explain("llama-3.1-8b")
    assert "0 to 28 unscaled" in text and "35 to 63 slowed 8 times" in text


def test_where_the_dialects_differ():
    text = explain("gpt-oss")
    assert "vllm agrees" in text and re.search(r"ggml \d+ of 32 frequencies", text)
    assert "softmax scale by 1.87385" in explain("deepseek-v3")  # (1 + 0.1 ln 40)^2


def test_the_heads_and_the_softmax_scale():
    text = explain("llama-3.1-8b")
    assert " heads 32 num_attention_heads" in text and " kv_heads 8 num_key_value_heads" in text
    assert "softmax" not in text
    assert "softmax_scale 0.135233" in explain("deepseek-v3")  # (1 + 0.1 ln 40)^2 / sqrt(192)


def test_an_unknown_model_type_says_what_was_assumed(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "new\\u001b[2J", "head_dim": 16}')
    text = explain(tmp_path)
    assert "assumed: model_type new\\x1b[2J is not known" in text


def test_the_plot_has_a_row_for_each_layer_type(tmp_path):
    heights = []
    for model in ("qwen2-vl", "gemma-3-4b"):
        explain(model, "--plot", tmp_path / "plot.png")
        heights.append(matplotlib.image.imread(tmp_path / "plot.png").shape[0])
    assert heights[1] > 1.8 * heights[0]
