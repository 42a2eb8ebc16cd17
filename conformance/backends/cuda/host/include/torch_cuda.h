// Stands in for torch's headers on devices, streams, events and errors, which need its CUDA build.
// There is one device, and one stream.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Stream.h>
#include <c10/cuda/CUDAMacros.h>
#include <c10/util/Exception.h>
#include <c10/util/irange.h>
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <optional>

#define C10_CUDA_CHECK(EXPR)                                                                \
  do {                                                                                      \
    const cudaError_t c10_error = EXPR;                                                     \
    if (c10_error != cudaSuccess) (void)cudaGetLastError();                                 \
    TORCH_CHECK(c10_error == cudaSuccess, "CUDA error: ", cudaGetErrorString(c10_error));   \
  } while (0)
#define C10_CUDA_IGNORE_ERROR(EXPR)                      \
  do {                                                   \
    if ((EXPR) != cudaSuccess) (void)cudaGetLastError(); \
  } while (0)
#define C10_CUDA_CHECK_WARN(EXPR) C10_CUDA_IGNORE_ERROR(EXPR)
#define C10_CUDA_ERROR_HANDLED(EXPR) EXPR
#define C10_CUDA_CLEAR_ERROR() (void)cudaGetLastError()
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define AT_CUDA_CHECK(EXPR) C10_CUDA_CHECK(EXPR)

namespace c10::cuda {

inline DeviceIndex device_count() noexcept { return 1; }
inline DeviceIndex current_device() { return 0; }
inline void set_device(DeviceIndex) {}
inline void device_synchronize() {}
inline void stream_synchronize(cudaStream_t) {}
inline cudaError_t GetDevice(DeviceIndex* device) { return *device = 0, cudaSuccess; }
inline cudaError_t SetDevice(DeviceIndex) { return cudaSuccess; }

struct CUDAStream {
  CUDAStream() = default;
  explicit CUDAStream(Stream) {}
  operator cudaStream_t() const { return nullptr; }
  operator Stream() const { return unwrap(); }
  cudaStream_t stream() const { return nullptr; }
  Stream unwrap() const { return Stream(Stream::DEFAULT, device()); }
  Device device() const { return Device(DeviceType::CUDA, 0); }
  DeviceIndex device_index() const { return 0; }
  StreamId id() const { return 0; }
  bool query() const { return true; }
  void synchronize() const {}
  bool operator==(const CUDAStream&) const { return true; }
  bool operator!=(const CUDAStream&) const { return false; }
};

inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getStreamFromPool(bool = false, DeviceIndex = -1) { return {}; }
inline CUDAStream getStreamFromExternal(cudaStream_t, DeviceIndex) { return {}; }
inline void setCurrentCUDAStream(CUDAStream) {}

struct CUDAGuard {
  explicit CUDAGuard(DeviceIndex) {}
  explicit CUDAGuard(Device) {}
  void set_device(Device) {}
  void reset_device(Device) {}
  void set_index(DeviceIndex) {}
  Device original_device() const { return CUDAStream().device(); }
  Device current_device() const { return original_device(); }
};

struct OptionalCUDAGuard : CUDAGuard {
  explicit OptionalCUDAGuard(std::optional<Device> = {}) : CUDAGuard(0) {}
  explicit OptionalCUDAGuard(std::optional<DeviceIndex>) : CUDAGuard(0) {}
  void reset() {}
};

struct CUDAStreamGuard {
  explicit CUDAStreamGuard(Stream) {}
  void reset_stream(Stream) {}
  CUDAStream original_stream() const { return {}; }
  CUDAStream current_stream() const { return {}; }
};

struct OptionalCUDAStreamGuard {
  explicit OptionalCUDAStreamGuard(std::optional<Stream> = {}) {}
  explicit OptionalCUDAStreamGuard(Stream) {}
  void reset_stream(Stream) {}
  void reset() {}
};

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

inline bool is_available() { return true; }
inline int64_t getNumGPUs() { return 1; }

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex) {
  static cudaDeviceProp properties;
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, 0));  // each time, since the card changes
  return &properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
inline int warp_size() { return 32; }

struct CUDAEvent {
  CUDAEvent(unsigned = 0) {}
  operator cudaEvent_t() const { return nullptr; }
  void record(const CUDAStream& = {}) {}
  void block(const CUDAStream&) {}
  void synchronize() const {}
  bool query() const { return true; }
  float elapsed_time(const CUDAEvent&) const { return 1; }  // not 0, since a rate is divided by it
};

}  // namespace at::cuda
