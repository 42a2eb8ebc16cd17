"""The faults that the survey's failures have been traced to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any


class Impact(Enum):
    PRACTICAL = "In calls that models make"
    UNCHECKED = "In unusual calls, which the kernel neither serves nor refuses"
    HUGE = "Only at very large sizes"


@dataclass(frozen=True)
class Fault:
    id: str
    impact: Impact
    shown: Mapping[str, str]  # patterns for a kernel's id, and for its "case clause message"
    text: str
    evidence: str  # which does not use ropespec

    def explains(self, kernel: str, finding: Mapping[str, Any]) -> bool:
        said = " ".join(finding.get(key, "") for key in ("case", "clause", "message"))
        pairs = self.shown.items()
        return any(re.search(of, kernel) and re.search(sign, said, re.S) for of, sign in pairs)


def _script(name: str) -> str:
    return f"[{name}.py](../benchmarks/survey/engines/reproducers/{name}.py)"


FAULTS = (
    Fault(
        "vllm-mrope-yarn",
        Impact.PRACTICAL,
        {"vllm_eager.MRotary": "^table/yarn/"},
        "With YaRN, `MRotaryEmbedding` computes the ramp for four times the original length, so "
        "the middle frequencies are wrong at every position. Qwen3-VL's layers turn the factor "
        "off unless video is pruned.",
        _script("vllm_mrope_yarn"),
    ),
    Fault(
        "sglang-longrope",
        Impact.PRACTICAL,
        {"sglang_eager.Phi3": "^table/longrope/.*/length-"},
        "If a call's largest position is exactly the original length, that token is not rotated: "
        "it reads one row past the short table. A lone sequence that is decoded past that length "
        "meets this once.",
        _script("sglang_longrope"),
    ),
    Fault(
        "flashinfer-llama3-step",
        Impact.PRACTICAL,
        {"flashinfer_cuda.apply_llama31": "^rotate/llama3/step/"},
        "If `low_freq_factor` equals `high_freq_factor`, as in Llama 4 Scout, no pair is scaled. "
        "Engines that pass FlashInfer a table do not use this function.",
        "`pos_enc.cuh`, lines 2063 and 2064, divide by zero. The blend is then inf - inf, and "
        "the clamp turns that NaN into 1.",
    ),
    Fault(
        "sglang-norm-offsets",
        Impact.HUGE,
        {"sglang_cuda.fused_qk_norm_rope": "memory.overflow"},
        "Offsets wrap once `qkv` has over 2^31 elements. With 64 + 4 + 4 heads of 128, that is "
        "233,017 tokens in one call, far more than a usual chunk of prefill.",
        "`fused_qknorm_rope.cuh`, lines 117 to 121: `tokenIdx * num_heads * head_dim` is an `int`.",
    ),
    Fault(
        "sglang-cache-offsets",
        Impact.HUGE,
        {"sglang_triton.fused_qk_rope_reshape": "memory.overflow"},
        "A token's offset in q is an int32, which wraps past 2^31 elements: 131,073 tokens of 128 "
        "heads of 128. Offsets in the cache are 64 bits wide.",
        _script("sglang_cache_offsets"),
    ),
    Fault(
        "empty-grid",
        Impact.UNCHECKED,
        {"flashinfer_cuda|sglang_cuda.apply": "/empty/.*an empty grid"},
        "A call with no tokens launches a grid of no blocks, and raises CUDA's error.",
        "`nblks_x` in FlashInfer's `pos_enc.cuh`, and `needed_blocks` in SGLang's `rope.cuh`, are "
        "then 0, and neither launcher returns early.",
    ),
)
