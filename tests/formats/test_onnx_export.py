"""Against a real model, as ONNX Runtime's own builder exports it."""

import sys

import pytest
from huggingface_hub import snapshot_download
from shell import run
from survey.downloads import Release

from ropespec import Rope, diff

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUILDER = Release("onnxruntime-genai==0.18.0", r"^onnxruntime_genai/models/")
ONNX_IR = Release("onnx-ir==1.2.0", r"^onnx_ir")


@pytest.mark.network
def test_a_real_export_agrees_with_its_source(tmp_path):
    source = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors", "merges.txt"])
    scripts, exported = BUILDER.unpacked() / "onnxruntime_genai/models", tmp_path / "exported"
    options = "-i", source, "-o", exported, "-p", "fp32", "-e", "cpu", "-c", tmp_path / "cache"
    done = run(sys.executable, scripts / "builder.py", *options, PYTHONPATH=str(ONNX_IR.unpacked()))
    assert done.returncode == 0, done.stderr
    assert Rope.from_config(exported) == Rope(64, 100_000, max_position_embeddings=8192)
    comparison = diff(source, exported)
    assert comparison and "the q weight of layers 0 to 29" in comparison.checked[1]
