// Wrong kernels. A comment marks the line that each report must name.
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void

// The compiler drops a read whose value is not used, so these keep theirs.
__device__ float kept[2][64];
#define KEEP kept[blockIdx.x][threadIdx.x] =

KERNEL read_past(float* x) {
  KEEP x[threadIdx.x + 1];  // read_past
}

KERNEL write_before(float* x) {
  x[int(threadIdx.x) - 1] = 0;  // write_before
}

KERNEL half_argument(float* x) {
  const __half* h = reinterpret_cast<__half*>(x);
  KEEP __half2float(h[2 * threadIdx.x + 2]);  // half_argument
}

KERNEL half_result(float* x) {
  reinterpret_cast<__half*>(x)[2 * threadIdx.x + 2] = __float2half(1);  // half_result
}

__device__ __noinline__ float widen(__half value) { return value; }
KERNEL helper_argument(float* x) {
  KEEP widen(reinterpret_cast<__half*>(x)[2 * threadIdx.x + 2]);  // helper_argument
}

KERNEL vector_tail(float* x) {
  KEEP __ldg(reinterpret_cast<float4*>(x) + 16).x;  // vector_tail
}

KERNEL copy_past(float* x) {
  char local[512];
  memcpy(local, x, 4 * blockDim.x + 1);  // copy_past
  KEEP local[threadIdx.x];
}

KERNEL sincos_past(float* x) {
  float cosine;
  sincosf(1, x + threadIdx.x + 1, &cosine);  // sincos_past
}

KERNEL atomic_past(float* x) {
  atomicAdd(x + 64, 1);  // atomic_past
}

KERNEL misaligned(float* x) {
  float2 pair = *reinterpret_cast<float2*>(x + 1);  // misaligned
  KEEP pair.x + pair.y;
}

KERNEL static_shared_past(float* x) {
  __shared__ float one[32], two[32];
  float* to = threadIdx.x % 2 ? one : two;
  to[threadIdx.x] = 0;  // static_shared_past
  __syncthreads();
  KEEP one[1] + two[0];
}

KERNEL dynamic_shared_past(float* x) {
  extern __shared__ float staged[];
  staged[threadIdx.x] = 0;  // dynamic_shared_past
}

KERNEL local_array_past(float* x) {
  float local[4];
  local[threadIdx.x] = x[0];  // local_array_past
  KEEP local[blockIdx.x];
}

KERNEL no_barrier(float* x) {
  __shared__ float value;
  if (threadIdx.x == 0) value = x[0];  // no_barrier
  KEEP value;
}

KERNEL no_second_barrier(float* x) {
  __shared__ float staged[64];
  staged[threadIdx.x] = 1;
  __syncthreads();
  x[threadIdx.x] = staged[threadIdx.x / 2] + staged[threadIdx.x];
  if (threadIdx.x == 31) staged[15] = 2;  // no_second_barrier
}

KERNEL warp_barrier_for_a_block(float* x) {
  __shared__ float value;
  if (threadIdx.x == 0) value = x[0];
  __syncwarp();
  KEEP value;  // warp_barrier_for_a_block
}

KERNEL fence_for_a_barrier(float* x) {
  __shared__ float value;
  if (threadIdx.x == 0) value = x[0];
  __threadfence_block();
  KEEP value;  // fence_for_a_barrier
}

KERNEL raced_index(float* x) {
  __shared__ int start;
  if (threadIdx.x == 63) start = x[0];
  KEEP x[start + int(threadIdx.x)];  // raced_index
}

KERNEL lost_update(float* x) {
  x[0] += 1;  // lost_update
}

KERNEL different_values(float* x) {
  x[0] = threadIdx.x;  // different_values
}

KERNEL two_blocks(float* x) {
  x[threadIdx.x] = blockIdx.x;  // two_blocks
}

KERNEL same_bits(float* x) {
  x[threadIdx.x] = threadIdx.x;
}

KERNEL same_bits_and_then_others(float* x) {
  volatile float* mine = x + threadIdx.x;
  *mine = 1;
  if (blockIdx.x) *mine = 2;  // same_bits_and_then_others
}

KERNEL same_bits_after_a_read(float* x) {
  x[threadIdx.x] = blockIdx.x ? 1 : x[threadIdx.x] + 1;  // same_bits_after_a_read
}

KERNEL each_block_negates(float* x) {
  x[threadIdx.x] = -x[threadIdx.x];  // each_block_negates
}

KERNEL divergent_barrier(float* x) {
  if (threadIdx.x < 32)
    __syncthreads();  // divergent_barrier
  else
    KEEP __syncthreads_count(1);
}

KERNEL divergent_shuffle(float* x) {
  if (threadIdx.x < 16) __shfl_xor_sync(~0u, 1, 1);  // divergent_shuffle
  __syncthreads();
}

KERNEL outside_its_mask(float* x) {
  __shfl_xor_sync(0xffff, 1, 1);  // outside_its_mask
}

KERNEL endless(float* x) {
  for (int i = 0; i < 4; i += threadIdx.y) KEEP i;  // endless
}

KERNEL asserts(float* x) {
  assert(threadIdx.x < 63);  // asserts
}

KERNEL waits_for_a_later_block(int* flag) {
  if (blockIdx.x == gridDim.x - 1) atomicExch(flag, 1);
  while (!atomicOr(flag, 0)) {}
}

struct Boxed {
  float* x;
};
KERNEL boxed_pointer(Boxed boxed, float* other) { *boxed.x = 1; }

KERNEL unwritten_shared(float* x) {
  __shared__ float value;
  if (blockIdx.x == 0) value = x[0] + 1;
  x[blockIdx.x] = value;
}

KERNEL read_at(const float* x, long long offset, float* out) { *out = x[offset]; }

KERNEL large_shared(float* x) {
  __shared__ volatile float staged[10000];
  staged[threadIdx.x] = 0;
}

KERNEL races_and_finishes(float* x) {
  x[blockIdx.x] = 2 + threadIdx.x;
}
