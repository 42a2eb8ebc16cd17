"""Presets against released kernels that the survey lacks, in a default run."""

from unittest import mock

import pytest
from survey.releases import VLLM

import ropespec

pytestmark = [pytest.mark.slow, pytest.mark.network]


@pytest.fixture
def vllm():
    triton = pytest.importorskip("triton")
    given = {
        "vllm.triton_utils.triton": triton,
        "vllm.triton_utils.tl": triton.language,
        "vllm.ir.op.register_op": lambda **_: lambda function: mock.Mock(function=function),
    }
    also = ["vllm.vllm_flash_attn.ops.triton.rotary"]
    return lambda name: ropespec.import_isolated(name, VLLM.unpacked(), also=also, given=given)


@pytest.mark.parametrize("preset", ["flash-attn", "flash-attn-varlen-interleaved"])
def test_flash_attn_fails_only_at_large_sizes(vllm, preset):
    """The older copy that vLLM ships."""
    rotary = vllm("vllm.vllm_flash_attn.layers.rotary")
    report = ropespec.check(rotary.apply_rotary_emb, like=preset)
    assert {finding.violation.clause for finding in report.failures} == {"memory.grid"}, report
    limits = {"max_batch": 65_535, "select": "d128/many-sequences"}
    (failure,) = ropespec.check(rotary.apply_rotary_emb, like=preset, **limits).failures
    assert failure.violation.clause == "memory.overflow"


@pytest.mark.parametrize("preset", ["vllm", "vllm-interleaved"])
def test_vllm_s_pytorch_form(vllm, preset):
    module = vllm("vllm.ir.ops.rotary_embedding")
    assert ropespec.check(module.rotary_embedding.function, like=preset).verdict == "pass"
