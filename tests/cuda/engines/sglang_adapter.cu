#include <elementwise/rope.cuh>
// Each tensor is its address, its rank, its shape and its strides.
static DLTensor on_gpu(int64_t* t, DLDataType type) { return {(void*)t[0], {kDLCUDA, 0}, int(t[1]), type, t + 2, t + 2 + t[1]}; }
extern "C" int rope(int64_t* q, int64_t* k, int64_t* cache, int64_t* positions) try {
  const DLTensor t[] = {on_gpu(q, {kDLBfloat, 16, 1}), on_gpu(k, {kDLBfloat, 16, 1}), on_gpu(cache, {kDLFloat, 32, 1}), on_gpu(positions, {kDLInt, 64, 1})};
  return sglang::FusedRopeKernel<true, 128, true, nv_bfloat16>::run(t, t + 1, t + 2, t + 3), 0;
} catch (const std::exception&) { return 1; }
