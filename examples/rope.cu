// Rotates q and k of shape [batch, tokens, heads, head_dim] by a cache of cosines and sines.
// One block serves one token: it stages that token's row of the cache, and every head reuses it.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// In elements. The channels of a head are adjacent.
struct Strides {
  long long batch, token, head;
};

template <typename T, bool Interleaved>
__device__ void rotate_heads(const T* __restrict__ x, T* __restrict__ out, Strides strides,
                             const float* cos_row, const float* sin_row, int tokens, int heads,
                             int head_dim, int pairs) {
  const long long batch = blockIdx.x / tokens, token = blockIdx.x % tokens;
  for (int head = threadIdx.y; head < heads; head += blockDim.y) {
    const T* from = x + batch * strides.batch + token * strides.token + head * strides.head;
    T* to = out + ((batch * tokens + token) * heads + head) * head_dim;
    for (int i = threadIdx.x; i < pairs; i += blockDim.x) {
      const int first = Interleaved ? 2 * i : i;
      const int second = Interleaved ? 2 * i + 1 : i + pairs;
      const float a = from[first], b = from[second];
      to[first] = T(a * cos_row[i] - b * sin_row[i]);
      to[second] = T(b * cos_row[i] + a * sin_row[i]);
    }
    // With partial rotary, the remaining channels pass through.
    for (int i = 2 * pairs + threadIdx.x; i < head_dim; i += blockDim.x) to[i] = from[i];
  }
}

// `direction` is 1, or -1 for the backward pass, which rotates the other way.
template <typename T, bool Interleaved>
__global__ void rope(const T* __restrict__ q, const T* __restrict__ k, T* __restrict__ q_out,
                     T* __restrict__ k_out, const float* __restrict__ cos,
                     const float* __restrict__ sin, const long long* __restrict__ positions,
                     long long q_batch, long long q_token, long long q_head, long long k_batch,
                     long long k_token, long long k_head, int tokens, int q_heads, int k_heads,
                     int head_dim, int pairs, float direction) {
  extern __shared__ float row[];
  float* cos_row = row;
  float* sin_row = row + pairs;

  const long long start = positions[blockIdx.x] * pairs;
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int i = thread; i < pairs; i += blockDim.x * blockDim.y) {
    cos_row[i] = cos[start + i];
    sin_row[i] = direction * sin[start + i];
  }
  __syncthreads();

  rotate_heads<T, Interleaved>(q, q_out, {q_batch, q_token, q_head}, cos_row, sin_row, tokens,
                               q_heads, head_dim, pairs);
  rotate_heads<T, Interleaved>(k, k_out, {k_batch, k_token, k_head}, cos_row, sin_row, tokens,
                               k_heads, head_dim, pairs);
}
