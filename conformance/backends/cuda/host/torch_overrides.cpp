// Is linked into an extension, and tells it that the CPU's tensors are on the GPU numbered 0.
//
// torch answers such questions in inline functions. The extension is compiled without inlining, so
// it calls weak copies of them, and the linker prefers these, which have their mangled names.
// They are hidden: torch itself goes on seeing the CPU.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "runtime.h"

namespace {

enum DeviceType : int8_t { cpu, cuda };

struct Tensor {  // at::TensorBase, to which the stable ABI's handles point too
  void* impl;
};

struct Device {  // c10::Device
  DeviceType type;
  int8_t index;
};

// Also makes the tensor's memory known to the executor.
void* address_of(const Tensor* tensor) { return (void*)ropespec::ask("address_of", tensor->impl); }

}  // namespace

extern "C" void* _ZN3c104impl26device_guard_impl_registryE[];

#pragma GCC visibility push(hidden)
extern "C" {

// at::TensorBase
bool _ZNK2at10TensorBase7is_cudaEv(const Tensor*) { return true; }
int64_t _ZNK2at10TensorBase10get_deviceEv(const Tensor*) { return 0; }
void* _ZNK2at10TensorBase16mutable_data_ptrEv(const Tensor* tensor) { return address_of(tensor); }
void* _ZNK2at10TensorBase14const_data_ptrEv(const Tensor* tensor) { return address_of(tensor); }

// What `tensor.type()` gives
bool _ZNK2at24DeprecatedTypeProperties7is_cudaEv(const void*) { return true; }

// c10::Device. One that is made for a GPU holds the CPU, so tensors are made there.
void _ZN3c106DeviceC1ENS_10DeviceTypeEa(Device* device, DeviceType type, int8_t index) {
  *device = type == cuda ? Device{cpu, -1} : Device{type, index};
}
DeviceType _ZNK3c106Device4typeEv(const Device* device) { return device->type ?: cuda; }
bool _ZNK3c106Device7is_cudaEv(const Device* device) { return device->type <= cuda; }
int8_t _ZNK3c106Device5indexEv(const Device*) { return 0; }

// c10::impl::getDeviceGuardImpl
void* _ZN3c104impl18getDeviceGuardImplENS_10DeviceTypeE(DeviceType type) {
  return _ZN3c104impl26device_guard_impl_registryE[type == cuda ? cpu : type];
}

// torch::stable::Device
DeviceType _ZNK5torch6stable6Device4typeEv(const Device* device) { return device->type ?: cuda; }
bool _ZNK5torch6stable6Device7is_cudaEv(const Device* device) { return device->type <= cuda; }

// The stable ABI's C functions, which return 0 for success.

int32_t aoti_torch_device_type_cuda() { return cpu; }

#define GIVES_ZERO(name, ...) \
  int32_t name(__VA_ARGS__ answer) { return *answer = 0, 0; }
GIVES_ZERO(aoti_torch_get_device_index, const Tensor*, int32_t*)
GIVES_ZERO(aoti_torch_get_current_device_index, int32_t*)
GIVES_ZERO(aoti_torch_get_current_cuda_stream, int32_t, void**)
GIVES_ZERO(aoti_torch_get_current_stream, int32_t, void**)
GIVES_ZERO(aoti_torch_stream_id, void*, int64_t*)
GIVES_ZERO(torch_stream_native_handle, void*, void**)
GIVES_ZERO(torch_get_cuda_stream_from_pool, bool, int32_t, void**)
GIVES_ZERO(aoti_torch_create_device_guard, int32_t, void**)
GIVES_ZERO(aoti_torch_create_cuda_guard, int32_t, void**)
GIVES_ZERO(aoti_torch_create_cuda_stream_guard, void*, int32_t, void**)

#define DOES_NOTHING(name) \
  int32_t name() { return 0; }
DOES_NOTHING(aoti_torch_device_guard_set_index)
DOES_NOTHING(aoti_torch_cuda_guard_set_index)
DOES_NOTHING(aoti_torch_delete_device_guard)
DOES_NOTHING(aoti_torch_delete_cuda_guard)
DOES_NOTHING(aoti_torch_delete_cuda_stream_guard)
DOES_NOTHING(aoti_torch_delete_stream)
DOES_NOTHING(torch_set_current_cuda_stream)
DOES_NOTHING(torch_cuda_stream_synchronize)

int32_t aoti_torch_get_data_ptr(const Tensor* tensor, void** address) {
  return *address = address_of(tensor), 0;
}
int32_t torch_get_mutable_data_ptr(const Tensor* tensor, void** address) {
  return aoti_torch_get_data_ptr(tensor, address);
}
int32_t torch_get_const_data_ptr(const Tensor* tensor, void** address) {
  return aoti_torch_get_data_ptr(tensor, address);
}

int32_t torch_c10_cuda_check_msg(cudaError_t error, const char*, const char*, uint32_t, bool,
                                 char** message) {
  const std::string text = std::string("CUDA error: ") + cudaGetErrorString(error);
  return *message = error ? strdup(text.c_str()) : nullptr, 0;
}
void torch_c10_cuda_free_error_msg(char* message) { free(message); }

// `data_ptr<T>()` and its kin are in torch's library, and check the dtype. The linker wraps those
// that the extension uses, which NAMES lists.
#define WRAP(name)                                                       \
  [[gnu::visibility("default")]] void* __real_##name(const Tensor*);     \
  void* __wrap_##name(const Tensor* tensor) {                            \
    return address_of(tensor), __real_##name(tensor);                    \
  }
NAMES

}  // extern "C"
#pragma GCC visibility pop
