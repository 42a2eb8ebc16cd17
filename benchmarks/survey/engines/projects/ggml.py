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

FAULTS = ()

PROJECT = Project("ggml", "ggml", GGML.version, KERNELS, FAULTS)
