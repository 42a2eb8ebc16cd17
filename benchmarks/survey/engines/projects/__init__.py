"""For each project, the kernels that are checked and the faults that they have."""

from importlib import import_module

from survey.engines.kernels import Project

NAMES = (
    *("vllm", "sglang", "flashinfer", "ggml", "lmdeploy", "mlxlm", "flashattn", "megatron", "te"),
    *("unsloth", "liger", "flaggems", "fla", "torchtune", "diffusers", "transformers"),
)
PROJECTS: list[Project] = [import_module(f"{__name__}.{name}").PROJECT for name in NAMES]
