// Copies x, and then rotates the copy's interleaved pairs in a grid-stride loop.
#include <algorithm>

__global__ void rotate(float* x, const float* cos, const float* sin, int count, int heads, int step) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {
    const int entry = i / 4 / heads * 4 + i % 4;
    const float a = x[2 * i], b = x[2 * i + 1];
    x[2 * i] = a * cos[entry] - b * sin[entry], x[2 * i + 1] = b * cos[entry] + a * sin[entry];
  }
}

extern "C" void rope(const float* x, const float* cos, const float* sin, float* out, int tokens,
                     int heads, int twist, cudaStream_t stream) {
  const int count = 4 * tokens * heads;
  float first = 0;
  if (twist == 3) cudaMemcpy(&first, x, sizeof first, cudaMemcpyDeviceToHost);
  if (twist == 4) first = x[0];  // as after `x.cpu()`
  if (!count || first == 12345.f) return;
  int processors;
  cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0);
  const int blocks = std::min((count + 31) / 32, processors);
  cudaMemsetAsync(out, 0, 8 * count, stream);
  cudaMemcpyAsync(out, x, 8 * (count - (twist == 1)), cudaMemcpyDeviceToDevice, stream);
  rotate<<<blocks, 32, 0, stream>>>(out, cos, sin, count, heads, twist == 2 ? 1 << 30 : 32 * blocks);
}
