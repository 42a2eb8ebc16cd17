from survey.engines.faults import Fault, Kind
from survey.engines.kernels import Project, Surveyed
from survey.releases import GGML

_EXT, _MULTI = "library.ggml_rope_ext", "library.ggml_rope_multi"

KERNELS = (
    Surveyed("ggml_cuda", _EXT, "--like ggml-cuda", "rope_neox"),
    Surveyed("ggml_cuda", _EXT, "--like ggml-cuda-interleaved", "rope_norm"),
    Surveyed("ggml_cuda", _MULTI, "--like ggml-cuda-imrope", "rope_multi"),
    Surveyed("ggml_cuda", _MULTI, "--like ggml-cuda-vision", "rope_vision"),
    Surveyed("ggml_cuda", _EXT, "--like ggml-cuda-norm", "rms_norm_mul_rope_f32"),
    Surveyed("ggml_cuda", _EXT, "--like ggml-cuda-cache", "ggml_cuda_op_rope_fused"),
)

FAULTS = (
    Fault(
        "ggml-offsets",
        Kind.OVERFLOW,
        {"ggml_cuda": "memory.overflow"},
        "Offsets into the data wrap at 2^31 elements, which llama.cpp's batches are far below. "
        "Fused with `ggml_set_rows`, so do those into the cache: one layer's keys for 2^21 tokens "
        "of 8 heads of 128. The kernel with a norm has 64-bit offsets.",
        "`rope.cu` declares `ix` and `idst` as `int`, and adds the slot's offset to `idst`.",
    ),
)

PROJECT = Project("ggml", "ggml, as in llama-cpp-python", GGML.version, KERNELS, FAULTS)
