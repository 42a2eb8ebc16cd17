"""The search for the largest safe size, once a dry run has found a fault."""

import json
from pathlib import Path

import pytest
from shell import run

from ropespec.conformance.backends.bisection import first_failure

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_search_finds_any_threshold():
    for least in (1, 2):
        for failing in range(least, 70):
            for first in range(least, failing + 1):
                assert first_failure(first.__le__, least, failing) == first


@pytest.mark.parametrize("first", [2**16, 2**17 + 1])
def test_a_threshold_beside_a_power_of_two_takes_few_attempts(first):
    tried = []
    assert first_failure(lambda size: tried.append(size) or size >= first, 1, 2**22) == first
    assert len(tried) <= 7


@pytest.mark.parametrize(
    ("loss", "said"),
    [
        ("os._exit(3)", "exited with status 3"),
        pytest.param("time.sleep(1000)", "no result in 30 s", marks=pytest.mark.slow),
    ],
)
def test_the_fault_is_reported_if_the_search_loses_its_process(
    emulation, cache, tmp_path, loss, said
):
    source = (EXAMPLES / "rope.cu").read_text()
    (tmp_path / "rope.cu").write_text(
        source.replace("out + ((batch * tokens + token)", "out + (int(blockIdx.x)")
    )
    wrapper = (EXAMPLES / "cuda_rope.py").read_text()
    # Only the search makes a call of this size.
    trap = f"    if q_heads > 64 and 2**16 <= batch * tokens <= 2**18: {loss}\n    pairs ="
    (tmp_path / "mine.py").write_text("import os, time\n" + wrapper.replace("    pairs =", trap))
    options = "-k", "d128/many-sequences", "--timeout", "30", "--json", "r.json"
    assert run("ropespec", "check", "mine.py:rope_half", *options, cwd=tmp_path).returncode == 1
    (finding,) = json.loads((tmp_path / "r.json").read_text())["kernels"][0]["findings"]
    assert finding["status"] == "fail"
    assert "has wrapped" in finding["message"] and said in finding["message"]
