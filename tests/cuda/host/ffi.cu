#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

using tvm::ffi::TensorView;

__global__ void add(float* x, int64_t stride, float amount) { x[threadIdx.x * stride] += amount; }

int64_t add_to(TensorView x, double amount, bool launch, tvm::ffi::String name) {
  TVM_FFI_ICHECK(x.device().device_type == kDLCUDA && x.dtype().code == kDLFloat) << name << " is no float";
  if (launch) add<<<x.size(0) > 0, x.size(0)>>>((float*)x.data_ptr(), x.stride(0), amount);
  const cudaError_t error = cudaGetLastError();
  TVM_FFI_ICHECK(error == cudaSuccess) << "CUDA error: " << cudaGetErrorString(error);
  return x.size(0);
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_to, add_to);
