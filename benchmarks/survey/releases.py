"""The pinned releases. Nothing of theirs is installed or committed."""

from survey.downloads import Release

VLLM = Release("vllm==0.36.0", r"^vllm/.*\.py$", label="-python")
VLLM_CUDA = Release("vllm==0.36.0", r"^[^/]*/csrc/", sdist=True)
SGLANG = Release(
    "sglang==1.0.1", r"^sglang/(kernels|srt/layers/rotary_embedding)/", label="-kernels"
)
FLASHINFER = Release(
    "flashinfer-python==0.7.8", r"^flashinfer/(rope.py|data/(include|cccl|csrc)/)", label="-rope"
)
GGML = Release("llama-cpp-python==0.3.38", r"/llama.cpp/ggml/(include|src)/", sdist=True)
UNSLOTH = Release("unsloth==2026.10.9", r"^unsloth/kernels/")
LMDEPLOY = Release("lmdeploy==0.18.0", r"^lmdeploy/pytorch/(kernels|backends)/")
FLAGGEMS = Release("flag-gems==5.0.2", r"^flag_gems/(fused|utils)/")
FLA = Release("fla-core==0.6.2", r"^fla/modules/")
TORCHTUNE = Release("torchtune==0.6.1", r"^torchtune/modules/")

# What their CUDA sources include.
CUBLAS = Release("nvidia-cublas==13.1.1.3", r"/include/")
TVM_FFI = Release("apache-tvm-ffi==0.1.11", r"^tvm_ffi/(include|lib)/")
