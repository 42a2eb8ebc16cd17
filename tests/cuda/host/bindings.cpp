// The usual ways in which an extension asks about devices, allocates, and is bound.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

void add_one(const float* from, float* to, int count, cudaStream_t stream);

torch::Tensor incremented(const torch::Tensor& x, int64_t count) {
  TORCH_CHECK(x.is_cuda() && x.device().is_cuda() && x.device().type() == torch::kCUDA);
  TORCH_CHECK(x.get_device() == at::cuda::current_device() && x.device().index() == 0);
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  const c10::DeviceGuard general(x.device());
  const auto staged = x.to(torch::kCUDA).clone();
  auto out = torch::empty(x.sizes(), torch::dtype(torch::kFloat).device(torch::kCUDA, 0));
  TORCH_CHECK(out.device() == x.device());
  add_one(staged.packed_accessor32<float, 1>().data(), static_cast<float*>(out.data_ptr()), count,
          at::cuda::getCurrentCUDAStream());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

// Its output is a tensor that Python never sees.
double through_a_workspace(const torch::Tensor& x) {
  static const auto workspace = torch::zeros({4}, x.options());
  static float* const address = workspace.data_ptr<float>();
  add_one(x.const_data_ptr<float>(), address, x.numel(), nullptr);
  return workspace.sum().item<double>();
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("incremented", incremented);
  module.def("through_a_workspace", through_a_workspace);
  module.attr("greeting") = GREETING;
}

TORCH_LIBRARY(ropespec_bindings, library) { library.def("incremented(Tensor x, int n) -> Tensor"); }
TORCH_LIBRARY_IMPL(ropespec_bindings, CUDA, library) { library.impl("incremented", incremented); }
TORCH_LIBRARY_IMPL(ropespec_bindings, CPU, library) {
  library.impl("incremented", [](const torch::Tensor& x, int64_t) { return x * 0; });
}
