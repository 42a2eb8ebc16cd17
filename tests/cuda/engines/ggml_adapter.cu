#include "ggml-cuda/rope.cuh"
// These, and the backend's constructor, are in ggml-cuda.cu, which needs all the other operators.
void ggml_cuda_error(const char*, const char*, const char*, int, const char*) { abort(); }
void ggml_cuda_set_device(int) {}
bool ggml_cuda_kernel_can_use_pdl(const void*) { return true; }
extern "C" void rope(void* x, void* positions, void* out, ggml_type type, int n, int h, int d, int r, float base) {
  static auto* backend = (ggml_backend_cuda_context*)calloc(1, sizeof(ggml_backend_cuda_context));
  ggml_context* graph = ggml_init({1 << 16, nullptr, true});
  ggml_tensor* y = ggml_rope_ext(graph, ggml_new_tensor_3d(graph, type, d, h, n), ggml_new_tensor_1d(graph, GGML_TYPE_I32, n), nullptr, r, GGML_ROPE_TYPE_NEOX, 0, base, 1, 0, 1, 0, 0);
  y->src[0]->data = x, y->src[1]->data = positions, y->data = out, ggml_cuda_op_rope(*backend, y), ggml_free(graph);
}
