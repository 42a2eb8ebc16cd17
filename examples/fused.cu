// An RMS norm of q and k, RoPE, and an fp8 write of k and v to a paged cache.
// One block serves one token, and each of its warps takes whole heads.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

// In elements. The channels of a head are adjacent.
struct Strides {
  long long q[2], k[2], v[2];        // token, head
  long long k_cache[3], v_cache[3];  // block, entry, head
};

// A warp hands each channel of one head to `store`.
template <typename T, typename Store>
__device__ void norm_and_rotate(const T* x, const T* weight, float eps, const float* cos_sin,
                                int pairs, Store store) {
  float sum = 0;
  for (int i = threadIdx.x; i < 2 * pairs; i += warpSize) sum += float(x[i]) * float(x[i]);
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(0xffffffff, sum, step);
  const float inverse_rms = rsqrtf(sum / (2 * pairs) + eps);
  for (int i = threadIdx.x; i < pairs; i += warpSize) {
    const float a = float(x[i]) * inverse_rms * float(weight[i]);
    const float b = float(x[i + pairs]) * inverse_rms * float(weight[i + pairs]);
    store(i, a * cos_sin[i] - b * cos_sin[i + pairs]);
    store(i + pairs, b * cos_sin[i] + a * cos_sin[i + pairs]);
  }
}

template <typename T>
__global__ void fused(const T* q, const T* k, const T* v, T* out, const T* q_weight,
                      const T* k_weight, const float* cos_sin, const long long* positions,
                      __nv_fp8_e4m3* k_cache, __nv_fp8_e4m3* v_cache, const long long* slots,
                      const float* k_scale, const float* v_scale, Strides strides, float eps,
                      int heads, int kv_heads, int pairs, int block_size) {
  const long long token = blockIdx.x;
  cos_sin += positions[token] * 2 * pairs;
  for (long long head = threadIdx.y; head < heads; head += blockDim.y) {
    T* to = out + (token * heads + head) * 2 * pairs;
    norm_and_rotate(q + token * strides.q[0] + head * strides.q[1], q_weight, eps, cos_sin, pairs,
                    [&](int i, float value) { to[i] = T(value); });
  }

  const long long slot = slots[token];
  if (slot < 0) return;  // padding
  const long long block = slot / block_size, entry = slot % block_size;
  for (long long head = threadIdx.y; head < kv_heads; head += blockDim.y) {
    const auto place = [&](const long long* of) { return block * of[0] + entry * of[1] + head * of[2]; };
    __nv_fp8_e4m3* key = k_cache + place(strides.k_cache);
    __nv_fp8_e4m3* value = v_cache + place(strides.v_cache);
    // The conversion to fp8 saturates.
    norm_and_rotate(k + token * strides.k[0] + head * strides.k[1], k_weight, eps, cos_sin, pairs,
                    [&](int i, float rotated) { key[i] = __nv_fp8_e4m3(rotated / *k_scale); });
    const T* from = v + token * strides.v[0] + head * strides.v[1];
    for (int i = threadIdx.x; i < 2 * pairs; i += warpSize)
      value[i] = __nv_fp8_e4m3(float(from[i]) / *v_scale);
  }
}
