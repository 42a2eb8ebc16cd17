"""Seeded mutations of the example's source: none that `check` fails may be proved."""

import json
import random
import re
import runpy
from collections import Counter

import pytest
import shell
from verify.verifying import proof_of

import ropespec
from ropespec.verification.replay import ReplayHarness

SOURCE = (shell.ROOT / "examples/rope.cu").read_text()
# In float32 alone, which is quicker to build.
WRAPPER = (shell.ROOT / "examples/cuda_rope.py").read_text()
WRAPPER = re.sub(r", torch\.float16: .*}", "}", WRAPPER)
WRAPPER = WRAPPER.replace("CLAIMS = {", 'CLAIMS = {"dtypes": ("float32",),')
SWAPS = [
    *((" + ", " - "), (" - ", " + "), (" * ", " + "), (" < ", " <= "), (" / ", " % ")),
    *(("first]", "second]"), ("second]", "first]"), ("cos_row[", "sin_row["), ("2 * ", "")),
    *(("Idx.x", "Idx.y"), ("Dim.x", "Dim.y"), ("Dim.y", "Dim.x"), (" += ", " += 1 + ")),
    *((".token", ".head"), ("{k_batch", "{q_batch"), ("k_heads, head", "q_heads, head")),
    *(("__syncthreads", "__syncwarp"), ("direction * ", ""), ("[start + i]", "[start]")),
]
# More pairs than a block has lanes, more heads than it has rows, and channels that pass through.
MODEL = {
    **{"head_dim": 80, "partial_rotary_factor": 0.9, "rope_theta": 10000},
    **{"num_attention_heads": 5, "num_key_value_heads": 5, "max_position_embeddings": 256},
}


def mutants(count):
    code = re.sub("//.*", "", SOURCE)
    places = [(m.span(), new) for old, new in SWAPS for m in re.finditer(re.escape(old), code)]
    return [code[:a] + new + code[b:] for (a, b), new in random.Random(0).sample(places, count)]


@pytest.mark.slow
@pytest.mark.usefixtures("emulation", "cache")
def test_no_mutant_that_check_fails_is_proved(tmp_path, monkeypatch):
    # The real call that follows a proof would hide an unsound one.
    monkeypatch.setattr(ReplayHarness, "disagreement", lambda *_: None)
    (model := tmp_path / "config.json").write_text(json.dumps(MODEL))
    verdicts = Counter()
    for number, source in enumerate(mutants(24)):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "rope.cu").write_text(source)
        (wrapper := folder / "cuda_rope.py").write_text(WRAPPER)
        rope_half = runpy.run_path(wrapper)["rope_half"]
        verdicts[verdict := proof_of(rope_half, str(model)).verdict] += 1
        if verdict == "proved":
            assert ropespec.check(rope_half, model=str(model)).verdict == "pass", source
    print(verdicts)
    assert verdicts["refuted"] >= 16
