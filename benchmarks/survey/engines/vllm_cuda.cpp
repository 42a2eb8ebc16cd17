// Each operator's schema, as in vLLM's torch_bindings.cpp, which needs all the other operators.
#include "ops.h"
STABLE_TORCH_LIBRARY(vllm, m) {
  m.def("norm(Tensor! qkv, int qh, int kh, int vh, int width, float eps, Tensor q_weight,"
        " Tensor k_weight, Tensor? cache, bool neox, Tensor? positions, int per_warp=-1) -> ()");
  m.def("mla(Tensor positions, Tensor! q, Tensor! k, Tensor latent, Tensor cos_sin, bool neox,"
        " Tensor slots, Tensor! cache, str dtype, Tensor scale) -> ()");
  m.def("cache(Tensor! q, Tensor! k, Tensor! v, Tensor qkv, Tensor q_weight, Tensor k_weight,"
        " Tensor cos, Tensor sin, Tensor positions, Tensor slots, Tensor! k_cache, Tensor! v_cache,"
        " int width, int qh, int kh, int pairs, float eps, float bias, str dtype, float q_scale,"
        " Tensor? k_scale, Tensor? v_scale) -> ()");
}
STABLE_TORCH_LIBRARY_IMPL(vllm, CUDA, m) {
  m.impl("norm", TORCH_BOX(&fused_qk_norm_rope));
  m.impl("mla", TORCH_BOX(&concat_and_cache_mla_rope_fused));
  m.impl("cache", TORCH_BOX(&vllm::fused_qknorm_rope_cache));
}
