"""Each preset against the released kernel that it is named for, in a default run."""

import math
import re
import zipfile
from unittest import mock

import numpy as np
import pytest
import torch

import ropespec

pytestmark = [pytest.mark.slow, pytest.mark.network]

# FlashInfer's own vector type is written with inline PTX. This one is as strict about alignment.
VECTORS = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>
template <typename T, uint32_t size> struct vec_t {
  T lanes[size];
  __device__ T& operator[](uint32_t i) { return lanes[i]; }
  __device__ const T& operator[](uint32_t i) const { return lanes[i]; }
  template <typename U> __device__ void cast_load(const U* from) {
    uint4 raw[size * sizeof(U) / 16];
    for (uint32_t i = 0; i < sizeof(raw) / 16; ++i) raw[i] = ((const uint4*)from)[i];
    for (uint32_t i = 0; i < size; ++i) lanes[i] = T(((U*)raw)[i]);
  }
  template <typename U> __device__ void cast_store(U* to) const {
    uint4 raw[size * sizeof(U) / 16];
    for (uint32_t i = 0; i < size; ++i) ((U*)raw)[i] = U(lanes[i]);
    for (uint32_t i = 0; i < sizeof(raw) / 16; ++i) ((uint4*)to)[i] = raw[i];
  }
};
__device__ size_t get_elem_offset_impl(size_t n, size_t h, size_t d, size_t per_n, size_t per_h) {
  return n * per_n + h * per_h + d;
}
"""
TYPES = {
    torch.float16: "__half",
    torch.bfloat16: "__nv_bfloat16",
    torch.int32: "int32_t",
    torch.int64: "int64_t",
}


@pytest.fixture
def flashinfer(download, tmp_path, monkeypatch):
    """Its position-id kernel, emulated, behind a launcher that makes the release's checks."""
    with zipfile.ZipFile(download("flashinfer-python", "0.7.8")) as wheel:
        header = wheel.read("flashinfer/data/include/flashinfer/pos_enc.cuh").decode()
    name = "BatchQKApplyRotaryPosIdsKernel"
    names = "vec_apply_llama_rope_cos_sin", "vec_apply_llama_rope_cos_sin_interleave", name
    parts = [re.search(rf"^template [^;{{]*? {n}\(.*?^}}", header, re.M | re.S)[0] for n in names]
    (tmp_path / "rope.cu").write_text("\n".join([VECTORS, *parts]))
    monkeypatch.setenv("ROPESPEC_CACHE", str(tmp_path))
    module = ropespec.cuda.load(tmp_path / "rope.cu")

    def apply(q, k, pos_ids, rotary_dim, interleave, rope_scale, rope_theta, **llama):
        tokens, heads, width = q.shape
        assert tokens and width in (64, 128, 256, 512) and pos_ids.is_contiguous()
        vector = max(8, width // 32)
        block, smooth = (width // vector, 128 // (width // vector)), (0, 0)
        if llama:
            low, high = (np.float32(llama[f"{end}_freq_factor"]) for end in ("low", "high"))
            with np.errstate(divide="ignore"):
                band = 2 * math.pi * (np.float64(high) - low)
                smooth = llama["old_context_len"] / band, -1 / (high / low - 1)
        constants = str(interleave).lower(), width, vector, block[0]
        constants += TYPES[q.dtype], TYPES[pos_ids.dtype]
        turned = torch.empty_like(q), torch.empty_like(k)
        arguments = (
            *(q, k, *turned, pos_ids, *np.uint32([tokens, heads, k.shape[1], rotary_dim])),
            *np.uint64([x.stride(axis) for x in (q, k, *turned) for axis in (0, 1)]),
            *np.float32(smooth),
            *1 / np.float32([rope_scale, rope_theta]),
        )
        launch = module.get_function(f"{name}<{', '.join(map(str, constants))}>")
        launch((-(-tokens // block[1]),), block, arguments)
        return turned

    return apply


def test_flashinfer(flashinfer):
    report = ropespec.check(flashinfer, like="flashinfer")
    assert (report.verdict, report.ran_on) == ("pass", "cuda-emulated"), report


def test_flashinfer_s_llama3_is_wrong_only_where_the_band_has_no_width(flashinfer):
    report = ropespec.check(flashinfer, like="flashinfer-llama31-interleaved")
    assert {finding.case.split("/")[2] for finding in report.failures} == {"step"}, report


@pytest.mark.parametrize("preset", ["flash-attn", "flash-attn-varlen-interleaved"])
def test_flash_attn_fails_only_at_large_sizes(imported, preset):
    """As vLLM ships it, since flash-attn itself has no wheel."""
    imported("vllm", "0.36.*", "vllm.vllm_flash_attn.ops.triton.rotary")
    rotary = imported("vllm", "0.36.*", "vllm.vllm_flash_attn.layers.rotary")
    report = ropespec.check(rotary.apply_rotary_emb, like=preset)
    assert {finding.violation.clause for finding in report.failures} == {"memory.grid"}, report
    limits = {"max_batch": 65_535, "select": "d128/many-sequences"}
    (failure,) = ropespec.check(rotary.apply_rotary_emb, like=preset, **limits).failures
    assert failure.violation.clause == "memory.overflow"


@pytest.mark.parametrize("preset", ["vllm", "vllm-interleaved"])
def test_vllm_s_pytorch_form(imported, preset):
    def register_op(**options):
        return lambda function: mock.Mock(function=function)

    members = {"vllm.ir.op": {"register_op": register_op}}
    module = imported("vllm", "0.36.*", "vllm.ir.ops.rotary_embedding", members)
    assert ropespec.check(module.rotary_embedding.function, like=preset).verdict == "pass"


def test_torchtune(imported):
    module = imported("torchtune", "0.6.1", "torchtune.modules.position_embeddings")
    report = ropespec.check(module.RotaryPositionalEmbeddings, like="torchtune", max_position=2**17)
    assert report.verdict == "pass", report
