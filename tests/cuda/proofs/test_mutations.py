"""Seeded mutations of the examples' sources: none that `check` fails may be proved."""

import json
import random
import re
import runpy
from collections import Counter

import pytest
import shell
from verify.verifying import SMALL, proof_of

import ropespec
from ropespec.verification.replay import ReplayHarness

SWAPS = [
    *((" + ", " - "), (" - ", " + "), (" * ", " + "), (" < ", " <= "), (" / ", " % ")),
    *(("first]", "second]"), ("second]", "first]"), ("cos_row[", "sin_row["), ("2 * ", "")),
    *(("Idx.x", "Idx.y"), ("Dim.x", "Dim.y"), ("Dim.y", "Dim.x"), (" += ", " += 1 + ")),
    *((".token", ".head"), ("{k_batch", "{q_batch"), ("k_heads, head", "q_heads, head")),
    *(("__syncthreads", "__syncwarp"), ("direction * ", ""), ("[start + i]", "[start]")),
]
FUSED_SWAPS = [
    *((" + ", " - "), (" * ", " + "), (" < ", " <= "), (" / ", " * "), (" % ", " / ")),
    *(("of[0]", "of[1]"), ("of[1]", "of[2]"), ("slots[token]", "slots[0]"), ("< 0", "<= 0")),
    *(("strides.k_cache", "strides.v_cache"), ("*k_scale", "*v_scale"), ("step /= 2", "step /= 4")),
]
# Each has its source, its wrapper, the edits to draw from and their number.
EXAMPLES = {
    "rope_half": ("rope.cu", "cuda_rope.py", SWAPS, 24),
    "fused": ("fused.cu", "fused_cuda.py", FUSED_SWAPS, 8),
}
# More pairs than a block has lanes, more heads than it has rows, and channels that pass through.
MODEL = {
    **{"head_dim": 80, "partial_rotary_factor": 0.9, "rope_theta": 10000},
    **{"num_attention_heads": 5, "num_key_value_heads": 5, "max_position_embeddings": 256},
}


def mutants(file, swaps, count):
    code = re.sub("//.*", "", (shell.ROOT / "examples" / file).read_text())
    places = [(m.span(), new) for old, new in swaps for m in re.finditer(re.escape(old), code)]
    return [code[:a] + new + code[b:] for (a, b), new in random.Random(0).sample(places, count)]


def in_float32(wrapper):
    """Which is quicker to build."""
    text = re.sub(r", torch\.float16: .*}", "}", (shell.ROOT / "examples" / wrapper).read_text())
    if "CLAIMS" in text:
        return text.replace("CLAIMS = {", 'CLAIMS = {"dtypes": ("float32",),')
    return text.replace('"fp32"', '"fp32", dtypes=["float32"]')


@pytest.mark.slow
@pytest.mark.usefixtures("emulation", "cache")
@pytest.mark.parametrize("name", EXAMPLES)
def test_no_mutant_that_check_fails_is_proved(name, tmp_path, monkeypatch):
    # The real call that follows a proof would hide an unsound one.
    monkeypatch.setattr(ReplayHarness, "disagreement", lambda *_: None)
    (file, wrapper, swaps, count), verdicts = EXAMPLES[name], Counter()
    (tmp_path / "config.json").write_text(json.dumps(MODEL))
    model = SMALL if name == "fused" else str(tmp_path / "config.json")
    for number, source in enumerate(mutants(file, swaps, count)):
        (folder := tmp_path / str(number)).mkdir()
        (folder / file).write_text(source)
        (folder / wrapper).write_text(in_float32(wrapper))
        kernel = runpy.run_path(folder / wrapper)[name]
        verdicts[verdict := proof_of(kernel, model).verdict] += 1
        if verdict == "proved":
            assert ropespec.check(kernel, model=model).verdict == "pass", source
    print(name, dict(verdicts))
    assert verdicts["refuted"] >= count * 2 // 3
