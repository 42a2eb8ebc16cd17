// Correct kernels, each of which uses one thing that is emulated.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cuda/std/limits>
#ifndef __CUDACC_RTC__
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <math_functions.h>

#include <algorithm>
#endif

#define KERNEL extern "C" __global__ void

KERNEL coordinates(int* out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  dim3 size = blockDim;
  int thread = (threadIdx.z * size.y + threadIdx.y) * size.x + threadIdx.x;
  int* to = out + 6 * (block * size.x * size.y * size.z + thread);
  to[0] = blockIdx.z, to[1] = blockIdx.y, to[2] = blockIdx.x;
  to[3] = threadIdx.z, to[4] = threadIdx.y, to[5] = threadIdx.x;
}

KERNEL __launch_bounds__(1024) tree_sum(const float* __restrict__ x, float* __restrict__ out) {
  __shared__ alignas(16) float partial[1024];
  partial[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
#pragma unroll 2
  for (int step = blockDim.x / 2; step; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
}

namespace kernels {
template <typename T>
__global__ void reverse(T* x, int count) {
  extern __shared__ __align__(16) unsigned char bytes[];
  T* staged = reinterpret_cast<T*>(bytes);
  if (threadIdx.x >= count) return;  // nobody waits for a thread that has ended
  staged[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = staged[count - 1 - threadIdx.x];
}
}  // namespace kernels

KERNEL reverse_in_warps(float* x) {
  static __shared__ float staged[64];
  staged[threadIdx.x] = x[threadIdx.x];
  __syncwarp();
  x[threadIdx.x] = staged[threadIdx.x ^ 31];
}

KERNEL everyone_stores_the_same(const float* x, float* out) {
  __shared__ float value;
  value = x[blockIdx.x];
  __syncthreads();
  out[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

KERNEL warp_operations(int* out) {
  int lane = threadIdx.x;
  out[lane] = __shfl_sync(~0u, lane, 11, 8);
  out[32 + lane] = __shfl_up_sync(~0u, lane, 3, 16);
  out[64 + lane] = __shfl_down_sync(~0u, lane, 3, 16);
  out[96 + lane] = __shfl_xor_sync(~0u, lane, 8, 8);
  out[128 + lane] = __ballot_sync(~0u, lane % 8 == 0);
  out[160 + lane] = __any_sync(~0u, lane == 5) + 2 * __all_sync(~0u, lane != 5);
  out[192 + lane] = __syncthreads_count(lane < 7);
  unsigned mask = lane < 4 ? __activemask() : ~0xfu;
  out[224 + lane] = __shfl_sync(mask, lane, __ffs(mask) - 1);
}

KERNEL groups(int* out) {
  namespace cg = cooperative_groups;
  __shared__ int staged[64];
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
  int rank = block.thread_rank();
  staged[rank] = 100 * tile.meta_group_rank() + tile.shfl_xor(tile.thread_rank(), 1);
  block.sync();
  out[rank] = staged[block.size() - 1 - rank];
  out[64 + rank] = tile.ballot(rank % 16 == 9);
}

template <typename Two>
__global__ void fused(const Two* a, const Two* b, Two* c) {
  int i = threadIdx.x;
  c[i] = __hfma2(__ldg(a + i), __shfl_xor_sync(~0u, b[i], 1), c[i]);
}

KERNEL vectors(const float* x, __nv_bfloat16* out) {
  float4 v = reinterpret_cast<const float4*>(x)[threadIdx.x];
  __nv_bfloat162 packed[2] = {__floats2bfloat162_rn(v.x, v.y), __floats2bfloat162_rn(v.z, v.w)};
  memcpy(out + 4 * threadIdx.x, packed, sizeof packed);
}

KERNEL histogram(const int* x, int* counts) {
  atomicAdd(&counts[x[blockIdx.x * blockDim.x + threadIdx.x]], 1);
}

KERNEL neighbouring_bytes(float* x) { reinterpret_cast<char*>(x)[threadIdx.x] = 0; }

__constant__ float weights[2] = {2, 3};
__device__ float remembered;
KERNEL remember(float value, int which) { remembered = value * weights[which]; }
KERNEL recall(float* out) {
#if __CUDA_ARCH__ >= 800
  *out = remembered;
#endif
}

KERNEL functions(const float* x, float* out) {
  float v = x[threadIdx.x];
  float* to = out + 10 * threadIdx.x;
  sincosf(v, to, to + 1);
  __sincosf(v, to + 2, to + 3);
  sincospif(v, to + 4, to + 5);
  to[6] = rsqrtf(v);
  to[7] = __powf(v, 0.25f) + __expf(-v) + __log2f(v);
  to[8] = __fmaf_rn(v, 2, __fdividef(1, v));
  to[9] = min(v, 2.0f) + max(__float2int_rd(v), 1u);
}

KERNEL integers(unsigned x, int* out) {
  out[0] = __popc(x), out[1] = __clz(x), out[2] = __brev(x), out[3] = __umulhi(x, 1u << 24);
  out[4] = __byte_perm(x, 0, 0x0123), out[5] = __float2int_rz(1e20f), out[6] = __float_as_int(1);
  out[7] = __funnelshift_l(x, ~0u, 8), out[8] = __funnelshift_r(x, 5, 8), out[9] = __mul24(x, -2);
  out[10] = cuda::std::numeric_limits<short>::max();
}

struct Affine {
  float scale;
  int shift;
};
KERNEL scalars(double* out, const int* unused, int a, long long b, float c, bool d, __half e,
               Affine f) {
  *out = (a + b + double(c) + d + float(e)) * f.scale + f.shift + (unused != nullptr);
}

#ifndef __CUDACC_RTC__
extern "C" cudaError_t launch_from_the_host(double* x, int count, cudaStream_t stream) {
  kernels::reverse<double><<<dim3(1), count, count * sizeof(double),
                             stream>>>(x, count);
  return cudaGetLastError();
}
#endif
