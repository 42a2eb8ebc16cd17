// RoPE in the styles of real kernels. A block serves one head of one token, whose 8 channels are
// interleaved pairs. `twist` plants a fault, or something that a proof cannot follow.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL(name, T)                                                                  \
  extern "C" __global__ void name(const T* x, T* out, float* cos, const float* sin,      \
                                  const long long* positions, int rows, int twist)
#define HEAD (8 * (blockIdx.x * gridDim.y + blockIdx.y))

__device__ void turn(const float* x, float* out, float c, float s) {
  const int at = HEAD + 2 * threadIdx.x;
  out[at] = x[at] * c - x[at + 1] * s;
  out[at + 1] = x[at + 1] * c + x[at] * s;
}

KERNEL(pairs_of_halves, __half) {
  const int i = threadIdx.x, entry = 4 * positions[blockIdx.x] + i;
  const __half2 pair = reinterpret_cast<const __half2*>(x + HEAD)[i];
  const __half2 mate = twist == 1 ? pair : __lowhigh2highlow(pair);
  const float s = twist == 2 ? -sin[entry] : sin[entry];
  reinterpret_cast<__half2*>(out + HEAD)[i] =
      __hfma2(pair, __float2half2_rn(cos[entry]), __hmul2(mate, __floats2half2_rn(-s, s)));
}

KERNEL(vectors_of_bfloats, __nv_bfloat16) {
  if (threadIdx.x) return;
  uint4 vector = *reinterpret_cast<const uint4*>(x + HEAD);
  const float4 c4 = reinterpret_cast<const float4*>(cos)[positions[blockIdx.x]];
  const float4 s4 = reinterpret_cast<const float4*>(sin)[positions[blockIdx.x]];
  const float c[] = {c4.x, c4.y, c4.z, c4.w}, s[] = {s4.x, s4.y, s4.z, s4.w};
  unsigned* words = &vector.x;
  for (int i = 0; i < 4; ++i) {
    const float a = __uint_as_float(words[i] << 16);
    const float b = __uint_as_float(words[i] & (twist == 2 ? 0xFFFFFFFF : 0xFFFF0000));
    const float first = __float2bfloat16(a * c[i] - b * s[i]);
    const float second = __float2bfloat16(b * c[i] + a * s[i]);
    const unsigned order = twist == 1 ? 0x3276 : twist == 3 ? 0x6732 : 0x7632;
    words[i] = __byte_perm(__float_as_uint(first), __float_as_uint(second), order);
  }
  *reinterpret_cast<uint4*>(out + HEAD) = vector;
}

KERNEL(shuffles, float) {  // with a thread for each channel
  const int lane = threadIdx.x, entry = 4 * positions[blockIdx.x] + lane / 2;
  const float own = x[HEAD + lane];
  const float mate = __shfl_xor_sync(0xFF, own, twist == 1 ? 3 : 1);
  const float absent = twist == 2 ? __shfl_xor_sync(0xFF, own, 8) : 0;
  out[HEAD + lane] = own * cos[entry] + (lane % 2 ? mate : -mate) * sin[entry] + absent * 0;
}

KERNEL(staged, float) {
  __shared__ float row[8], spare[2];
  __shared__ int position;
  const int i = threadIdx.x;
  position = positions[blockIdx.x];  // every thread stores the same
  __syncthreads();
  row[i] = cos[4 * position + i], row[4 + (i ^ 1)] = sin[4 * position + (i ^ 1)];
  if (twist == 2) *(volatile float*)spare = x[HEAD + i];  // which are the same only on zeros
  if (twist != 1) __syncthreads();
  turn(x, out, row[i] + (twist == 3 ? 0 * ((volatile float*)spare)[1] : 0), row[4 + i]);
}

KERNEL(looks_up, float) {
  long long row = positions[blockIdx.x];
  assert(0 <= row && row < rows);
  row = min(row, rows - 1LL);
  if (twist == 1) row += 1;
  if (twist == 2) row = rows - 1 - row;
  if (twist == 3) row = positions[0];
  if (twist == 4) row = min(row, 9LL);
  if (twist == 5) row &= 7;
  if (twist == 6 && row == 4) return;
  const int entry = twist == 7 ? 3 * row + threadIdx.x : row << 2 | threadIdx.x;
  turn(x, out, cos[entry], sin[entry]);
  if (twist == 8) cos[entry] = 0;
}

__device__ int calls;

KERNEL(meddles, float) {
  const int entry = 4 * positions[blockIdx.x] + threadIdx.x, at = HEAD + 2 * threadIdx.x;
  turn(x, out, cos[entry], sin[entry]);
  if (twist == 1 && x[at] == 12345.f) __trap();
  if (twist == 2) out[at] = fminf(out[at], 1e30f);
  if (twist == 3) out[at] = __uint_as_float(__float_as_uint(out[at]) | 1);
  if (twist == 4) out[at] = x[at + int(x[at] * 1e-30f)];
  if (twist == 5 && !at) calls += 1;
  if (twist == 6) atomicAdd(out + at, 0.f);
  if (twist == 7) out[at] = __saturatef(out[at] * 0x1p-20f) * 0x1p20f;
  if (twist == 8 && !at) const_cast<float*>(x)[0] *= 2;
  if (twist == 9 && blockIdx.x == 66) out[at] = 0;
  if (twist == 10) out[at] = __ldg(out + at);
}

extern "C" __global__ void computes(const float* x, float* out, const int* positions, float base,
                                    int twist) {
  const int position = positions[twist == 1 ? 0 : blockIdx.x];
  const float frequency = __powf(base, (threadIdx.x + (twist == 2)) / -4.f);
  const float angle = (twist == 3 ? short(position) : position) * frequency;
  if (twist == 4) return turn(x, out, cosf(angle), sinf(angle));
  turn(x, out, __cosf(angle), __sinf(angle));
}
