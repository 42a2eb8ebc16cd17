"""`verify` on released Triton and eager kernels."""

import pytest
from releases.shipped import SHIPPED
from verify.verifying import proof_of, reasons

pytestmark = [pytest.mark.slow, pytest.mark.network]

# The obligations that are refuted.
DECIDED = {
    **dict.fromkeys(("vllm_mrope", "vllm_mrope_interleaved", "vllm_eager"), ()),
    **dict.fromkeys(("flash_attn_eager", "unsloth_eager"), ()),
    **dict.fromkeys(("flash_attn", "fla"), ("grid",)),
    **dict.fromkeys(("flash_attn_varlen", "lmdeploy"), ("grid", "overflow")),
    "sglang_mrope": ("overflow", "bounds"),
    "sglang_diffusion": ("overflow",),
    **dict.fromkeys(("flag_gems", "flag_gems_in_place"), ("overflow",)),
}


@pytest.mark.parametrize("name", DECIDED)
def test_a_released_kernel_is_decided(name):
    proof = proof_of(SHIPPED[name]())
    refuted = tuple(each.name for each in proof.obligations if each.verdict == "refuted")
    assert refuted == DECIDED[name], reasons(proof)
    assert refuted or (proof.verdict == "proved" and proof.limits), reasons(proof)


def test_a_cache_that_a_constructor_made_is_not_understood():
    proof = proof_of(SHIPPED["torchtune"]())
    assert proof.verdict == "unknown"
    assert "something other than the whole cache" in reasons(proof)
