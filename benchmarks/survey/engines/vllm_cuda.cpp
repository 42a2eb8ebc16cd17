// Each operator's schema, as in vLLM's torch_bindings.cpp, which needs all the other operators.
#include "ops.h"
STABLE_TORCH_LIBRARY(vllm, m) {
  m.def("norm(Tensor! qkv, int qh, int kh, int vh, int width, float eps, Tensor q_weight,"
        " Tensor k_weight, Tensor? cache, bool neox, Tensor? positions, int per_warp=-1) -> ()");
  m.def("mla(Tensor positions, Tensor! q, Tensor! k, Tensor latent, Tensor cos_sin, bool neox,"
        " Tensor slots, Tensor! cache, str dtype, Tensor scale) -> ()");
}
STABLE_TORCH_LIBRARY_IMPL(vllm, CUDA, m) {
  m.impl("norm", TORCH_BOX(&fused_qk_norm_rope));
  m.impl("mla", TORCH_BOX(&concat_and_cache_mla_rope_fused));
}
