"""The kernels of the survey. Each adapter is a module beside this one."""

from dataclasses import dataclass

from survey import releases
from survey.downloads import Release


@dataclass(frozen=True)
class Project:
    name: str
    release: Release


PROJECTS = {
    "vllm": Project("vLLM", releases.VLLM),
    "sglang": Project("SGLang", releases.SGLANG),
    "flashinfer": Project("FlashInfer", releases.FLASHINFER),
    "unsloth": Project("Unsloth", releases.UNSLOTH),
}
LANGUAGES = {"cuda": "CUDA", "triton": "Triton", "eager": "PyTorch"}


@dataclass(frozen=True)
class Surveyed:
    adapter: str  # the project and the language
    member: str  # of the adapter
    flags: str = ""  # for `ropespec check`
    title: str = ""  # the engine's name for it, if that is not the member's

    @property
    def name(self) -> str:
        return self.title or self.member.rpartition(".")[2]

    @property
    def id(self) -> str:
        return f"{self.adapter}.{self.name}"

    @property
    def project(self) -> Project:
        return PROJECTS[self.adapter.partition("_")[0]]

    @property
    def language(self) -> str:
        return LANGUAGES[self.adapter.partition("_")[2]]

    @property
    def arguments(self) -> list[str]:
        return [f"survey.engines.{self.adapter}:{self.member}", *self.flags.split()]


# These modules compute a row for each position.
_ROWS = "--max-position 32768"

KERNELS = (
    Surveyed("vllm_cuda", "fused_qk_norm_rope", "--like vllm-norm"),
    Surveyed("vllm_cuda", "concat_and_cache_mla_rope_fused", "--like vllm-mla-interleaved"),
    Surveyed("vllm_triton", "fused_qk_rmsnorm_rope_gate"),
    Surveyed("vllm_triton", "qk_norm_rope_cache"),
    Surveyed("vllm_eager", "mrope_yarn", _ROWS, "MRotaryEmbedding"),
    Surveyed("sglang_cuda", "norm.fused_qk_norm_rope", "--like sglang-norm --head-dims 128"),
    Surveyed("sglang_cuda", "apply_rope_inplace_with_kvcache"),
    Surveyed("sglang_triton", "fused_qk_rope_reshape_and_cache"),
    Surveyed("sglang_triton", "table_qk_norm_rope", title="table_qk_norm_rope_"),
    Surveyed("sglang_eager", "longrope", _ROWS, "Phi3LongRoPEScaledRotaryEmbedding"),
    Surveyed("flashinfer_cuda", "rope.rope_quantize_fp8", "--like flashinfer-fp8"),
    Surveyed(
        "flashinfer_cuda",
        "rope.rope_quantize_fp8_append_paged_kv_cache",
        "--like flashinfer-append",
    ),
    Surveyed("flashinfer_cuda", "rope.apply_rope_pos_ids", "--like flashinfer"),
    Surveyed(
        "flashinfer_cuda",
        "rope.apply_llama31_rope_pos_ids",
        "--like flashinfer-llama31-interleaved",
    ),
    Surveyed("unsloth_triton", "fast_qk_norm_rope"),
)
