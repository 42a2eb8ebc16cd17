// A torch extension: RoPE in half pairing, for packed tokens. Nothing in it is written for ropespec.
#include <ATen/Dispatch.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

// Each thread rotates pairs of channels, a whole grid apart.
template <typename T>
__global__ void rope_kernel(const T* x, const float* cos, const float* sin, T* out, int64_t count,
                            int heads, int pairs) {
  const int64_t step = int64_t(gridDim.x) * blockDim.x;
  for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += step) {
    const int64_t row = i / pairs, pair = i % pairs;
    const int64_t first = 2 * pairs * row + pair, angle = row / heads * pairs + pair;
    const float a = x[first], b = x[first + pairs];
    out[first] = a * cos[angle] - b * sin[angle];
    out[first + pairs] = b * cos[angle] + a * sin[angle];
  }
}

// x is [tokens, heads, channels], and the tables are [tokens, channels / 2].
at::Tensor rope(at::Tensor x, at::Tensor cos, at::Tensor sin) {
  TORCH_CHECK(x.is_cuda() && x.dim() == 3, "x must be [tokens, heads, channels], on a GPU");
  const c10::cuda::CUDAGuard guard(x.device());
  x = x.contiguous(), cos = cos.contiguous(), sin = sin.contiguous();
  at::Tensor out = at::empty(x.sizes(), x.options());
  const int64_t count = x.numel() / 2, threads = 256;
  if (count == 0) return out;
  const int64_t resident = 8 * at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
  const int64_t blocks = std::min((count + threads - 1) / threads, resident);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "rope", [&] {
    rope_kernel<<<blocks, threads, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.const_data_ptr<scalar_t>(), cos.const_data_ptr<float>(), sin.const_data_ptr<float>(),
        out.data_ptr<scalar_t>(), count, x.size(1), x.size(2) / 2);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  });
  return out;
}

TORCH_LIBRARY(example, library) { library.def("rope(Tensor x, Tensor cos, Tensor sin) -> Tensor"); }
TORCH_LIBRARY_IMPL(example, CUDA, library) { library.impl("rope", rope); }
