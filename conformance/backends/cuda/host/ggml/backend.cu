// Stands in for ggml-cuda.cu, which cannot be built without all the other operators.
#include "ggml-cuda/rope.cuh"

void ggml_cuda_error(const char* call, const char*, const char* file, int line, const char* error) {
  ggml_abort(file, line, "%s: %s", call, error);
}
void ggml_cuda_set_device(int) {}
bool ggml_cuda_kernel_can_use_pdl(const void*) { return true; }

// Strides are in bytes, with the last axis first.
extern "C" void ggml_cuda_place(ggml_tensor* tensor, void* data, int axes, const size_t* strides) {
  tensor->data = data;
  std::copy_n(strides, axes, tensor->nb);
}

// The node is [SET_ROWS of a VIEW of] ROPE [of MUL of RMS_NORM]. The backend fuses all of those.
extern "C" void ggml_cuda_compute_rope(ggml_tensor* node) {
  // Zeros are an unused context. Its destructor is in ggml-cuda.cu, so it cannot be constructed.
  static auto& context = *(ggml_backend_cuda_context*)calloc(1, sizeof(ggml_backend_cuda_context));
  ggml_tensor* set_rows = node->op == GGML_OP_SET_ROWS ? node : nullptr;
  ggml_tensor* rope = set_rows ? set_rows->src[0]->src[0] : node;
  ggml_tensor* input = rope->src[0];

  CUDA_CHECK(cudaDeviceSynchronize());  // ggml has a stream of its own
  if (input->op == GGML_OP_MUL) {
    ggml_cuda_op_rms_norm_mul_rope_fused(context, input->src[0], input, rope, set_rows);
  } else if (set_rows) {
    ggml_cuda_op_rope_fused(context, rope, set_rows);
  } else {
    ggml_cuda_op_rope(context, rope);
  }
  CUDA_CHECK(cudaDeviceSynchronize());
}
