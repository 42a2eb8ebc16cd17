// A stand-in for the CUDA runtime. There is one device, whose memory is the process's own.
// All work is over when its call returns, so streams and events have nothing to wait for.
#include "runtime.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <stdexcept>
#include <vector>

namespace {

using ropespec::ask;

// It sets `failure` if the caller is to get an exception.
using Server = int64_t (*)(const char* method, const int64_t* arguments, int count,
                           const char** failure);
Server server;

// A kernel or a variable, as nvcc's own code registers it.
struct Symbol {
  const void* image;  // the fat binary that holds its PTX
  const char* name;
  size_t size = 0;         // of a variable
  int shared_request = 0;  // a kernel's cudaFuncAttributeMaxDynamicSharedMemorySize
};
std::map<const void*, Symbol>& symbols = *new std::map<const void*, Symbol>;  // outlives its users

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};
thread_local std::vector<Configuration> configurations;

cudaError_t result(int64_t code) {
  if (code) ask("set_error", code, cudaGetErrorName(cudaError_t(code)));
  return cudaError_t(code);
}

template <typename Place, typename Value>
cudaError_t give(Place* place, Value value) {
  if (!place) return result(cudaErrorInvalidValue);
  *place = (Place)value;
  return cudaSuccess;
}

template <typename Handle>
cudaError_t give_handle(Handle* place) {
  static intptr_t last = 16;  // the lowest values name the default streams
  return give(place, ++last);
}

Symbol* find(const void* address) {
  auto found = symbols.find(address);
  return found == symbols.end() ? nullptr : &found->second;
}

int64_t card(const char* property) { return ask("card", property); }

cudaError_t known_device(int device) {
  return result(device ? cudaErrorInvalidDevice : cudaSuccess);
}

cudaError_t launch(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared) {
  const Symbol* kernel = find(function);
  if (!kernel) return result(cudaErrorInvalidDeviceFunction);
  const unsigned sizes[] = {grid.x, grid.y, grid.z, block.x, block.y, block.z};
  return result(ask("launch", kernel->image, kernel->name, sizes, shared, kernel->shared_request,
                    arguments));
}

// Finds `count` bytes of a __device__ or __constant__ variable.
cudaError_t locate(char** place, const void* symbol, size_t offset, size_t count) {
  const Symbol* variable = find(symbol);
  if (!variable) return result(cudaErrorInvalidSymbol);
  if (offset > variable->size || count > variable->size - offset)
    return result(cudaErrorInvalidValue);
  return give(place, ask("variable", variable->image, variable->name) + offset);
}

const struct {
  cudaError_t code;
  const char *name, *text;
} errors[] = {
#define ERROR(code, text) {code, #code, text}
    ERROR(cudaSuccess, "no error"),
    ERROR(cudaErrorInvalidValue, "invalid argument"),
    ERROR(cudaErrorMemoryAllocation, "out of memory"),
    ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
    ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
    ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    ERROR(cudaErrorNotSupported, "operation not supported"),
    ERROR(cudaErrorUnknown, "unknown error"),
};

}  // namespace

int64_t ropespec::request(const char* method, std::initializer_list<int64_t> arguments) {
  if (!server) return 0;  // Python has ended, and a destructor is freeing memory
  const char* failure = nullptr;
  const int64_t answer = server(method, arguments.begin(), arguments.size(), &failure);
  if (failure) throw std::runtime_error(failure);
  return answer;
}

extern "C" {

void ropespec_serve(Server by) { server = by; }

// What nvcc's own code calls: when a library is loaded, and for <<<...>>>.

void** __cudaRegisterFatBinary(void* wrapper) { return static_cast<void**>(wrapper) + 1; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }

void __cudaRegisterFunction(void** image, const char* stub, char*, const char* name, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  symbols[stub] = {*image, name};
}

void __cudaRegisterVar(void** image, char* stub, char*, const char* name, int, size_t size, int,
                       int) {
  symbols[stub] = {*image, name, size};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configurations.push_back({grid, block, shared, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void* stream) {
  const Configuration last = configurations.back();
  configurations.pop_back();
  *grid = last.grid, *block = last.block, *shared = last.shared_bytes;
  return give(static_cast<cudaStream_t*>(stream), last.stream);
}

cudaError_t __cudaGetKernel(void** kernel, const void* stub) { return give(kernel, stub); }

cudaError_t __cudaLaunchKernel(void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                               cudaStream_t) {
  return launch(kernel, grid, block, arguments, shared);
}

// Kernels

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t) {
  return launch(kernel, grid, block, arguments, shared);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                                        size_t shared, cudaStream_t) {
  return launch(kernel, grid, block, arguments, shared);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel,
                                void** arguments) {
  for (const auto* each = config->attrs; each != config->attrs + config->numAttrs; ++each) {
    const auto& cluster = each->val.clusterDim;
    if (each->id == cudaLaunchAttributeClusterDimension && cluster.x * cluster.y * cluster.z > 1)
      return result(ask("decline", "a launch in clusters", -1));
  }
  return launch(kernel, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  const Symbol* kernel = find(function);
  if (!kernel) return result(cudaErrorInvalidDeviceFunction);
  const int shared = ask("static_shared_bytes", kernel->image, kernel->name);
  *attributes = {};
  attributes->sharedSizeBytes = shared;
  attributes->maxThreadsPerBlock = ask("max_threads", kernel->image, kernel->name);
  attributes->maxDynamicSharedSizeBytes =
      kernel->shared_request ?: card("shared_memory_per_block") - shared;
  // PTX does not say. This is the most with which an SM holds all the threads that it can.
  attributes->numRegs = card("regs_per_multiprocessor") / card("max_threads_per_multi_processor");
  attributes->ptxVersion = attributes->binaryVersion = 10 * card("major") + card("minor");
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  Symbol* kernel = find(function);
  if (!kernel) return result(cudaErrorInvalidDeviceFunction);
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;  // a hint
  const int64_t shared = value + ask("static_shared_bytes", kernel->image, kernel->name);
  if (value < 0 || shared > card("shared_memory_per_block_optin"))
    return result(cudaErrorInvalidValue);
  return give(&kernel->shared_request, value);
}

cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function,
                                                                   int threads, size_t shared,
                                                                   unsigned) {
  cudaFuncAttributes kernel;
  if (cudaError_t error = cudaFuncGetAttributes(&kernel, function)) return error;
  if (threads < 1) return result(cudaErrorInvalidValue);
  if (threads > kernel.maxThreadsPerBlock || shared > size_t(kernel.maxDynamicSharedSizeBytes))
    return give(blocks, 0);
  const int64_t warp = card("warp_size"), warps = (threads + warp - 1) / warp;
  const int64_t bytes = kernel.sharedSizeBytes + shared + card("reserved_shared_memory_per_block");
  return give(blocks, std::min({card("max_blocks_per_multi_processor"),
                                card("max_threads_per_multi_processor") / (warps * warp),
                                card("shared_memory_per_multiprocessor") / bytes}));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel,
                                                          int threads, size_t shared) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, kernel, threads, shared, 0);
}

cudaError_t cudaOccupancyAvailableDynamicSMemPerBlock(size_t* bytes, const void* function,
                                                      int blocks, int) {
  cudaFuncAttributes kernel;
  if (cudaError_t error = cudaFuncGetAttributes(&kernel, function)) return error;
  if (blocks < 1) return result(cudaErrorInvalidValue);
  const int64_t left = card("shared_memory_per_multiprocessor") / blocks - kernel.sharedSizeBytes -
                       card("reserved_shared_memory_per_block");
  return give(bytes, std::clamp<int64_t>(left, 0, kernel.maxDynamicSharedSizeBytes));
}

// The device

// Each attribute, its field in cudaDeviceProp, and its value.
#define PROPERTIES(X)                                                                             \
  X(ComputeCapabilityMajor, major, card("major"))                                                 \
  X(ComputeCapabilityMinor, minor, card("minor"))                                                 \
  X(MultiProcessorCount, multiProcessorCount, card("multi_processor_count"))                      \
  X(WarpSize, warpSize, card("warp_size"))                                                        \
  X(MaxThreadsPerBlock, maxThreadsPerBlock, card("max_threads_per_block"))                        \
  X(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor,                                     \
    card("max_threads_per_multi_processor"))                                                      \
  X(MaxBlocksPerMultiprocessor, maxBlocksPerMultiProcessor,                                       \
    card("max_blocks_per_multi_processor"))                                                       \
  X(MaxRegistersPerBlock, regsPerBlock, card("regs_per_multiprocessor"))                          \
  X(MaxRegistersPerMultiprocessor, regsPerMultiprocessor, card("regs_per_multiprocessor"))        \
  X(MaxSharedMemoryPerBlock, sharedMemPerBlock, card("shared_memory_per_block"))                  \
  X(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin, card("shared_memory_per_block_optin"))  \
  X(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor,                                 \
    card("shared_memory_per_multiprocessor"))                                                     \
  X(ReservedSharedMemoryPerBlock, reservedSharedMemPerBlock,                                      \
    card("reserved_shared_memory_per_block"))                                                     \
  X(L2CacheSize, l2CacheSize, card("L2_cache_size"))                                              \
  X(Integrated, integrated, card("is_integrated"))                                                \
  X(IsMultiGpuBoard, isMultiGpuBoard, card("is_multi_gpu_board"))                                 \
  X(MaxBlockDimX, maxThreadsDim[0], 1024)                                                         \
  X(MaxBlockDimY, maxThreadsDim[1], 1024)                                                         \
  X(MaxBlockDimZ, maxThreadsDim[2], 64)                                                           \
  X(MaxGridDimX, maxGridSize[0], INT32_MAX)                                                       \
  X(MaxGridDimY, maxGridSize[1], 65535)                                                           \
  X(MaxGridDimZ, maxGridSize[2], 65535)                                                           \
  X(TotalConstantMemory, totalConstMem, 65536)                                                    \
  X(GlobalMemoryBusWidth, memoryBusWidth, 5120)                                                   \
  X(UnifiedAddressing, unifiedAddressing, 1)                                                      \
  X(ConcurrentKernels, concurrentKernels, 1)                                                      \
  X(CooperativeLaunch, cooperativeLaunch, 1)                                                      \
  X(ClusterLaunch, clusterLaunch, 1)                                                              \
  X(MemoryPoolsSupported, memoryPoolsSupported, 1)

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  std::strcpy(properties->name, "stand-in");
  properties->totalGlobalMem = card("total_memory");
#define FILL(attribute, field, value) properties->field = value;
  PROPERTIES(FILL)
  return known_device(device);
}

cudaError_t cudaDeviceGetAttribute(int* answer, cudaDeviceAttr attribute, int device) {
  if (device) return known_device(device);
  switch (attribute) {
#define ANSWER(attribute, field, value) \
  case cudaDevAttr##attribute:          \
    return give(answer, value);
    PROPERTIES(ANSWER)
    default:
      give(answer, 1);
      return result(ask("decline", "the device attribute numbered", attribute));
  }
}

cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }
cudaError_t cudaGetDevice(int* device) { return give(device, 0); }
cudaError_t cudaSetDevice(int device) { return known_device(device); }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return give(free, *total = card("total_memory"));
}

// Errors

cudaError_t cudaPeekAtLastError() { return cudaError_t(ask("last_error", false)); }
cudaError_t cudaGetLastError() { return cudaError_t(ask("last_error", true)); }

const char* cudaGetErrorName(cudaError_t code) {
  for (const auto& error : errors)
    if (error.code == code) return error.name;
  return "unrecognized error code";
}

const char* cudaGetErrorString(cudaError_t code) {
  for (const auto& error : errors)
    if (error.code == code) return error.text;
  return "unrecognized error code";
}

// Streams and events

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return give_handle(stream); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return give_handle(stream); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return give_handle(stream);
}
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return give(status, cudaStreamCaptureStatusNone);
}
cudaError_t cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void* data) {
  function(data);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return give_handle(event); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return give_handle(event); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  return give(milliseconds, 1);  // not 0, since a rate is divided by it
}

// Memory

cudaError_t cudaMalloc(void** block, size_t size) { return result(ask("allocate", block, size)); }
cudaError_t cudaMallocAsync(void** block, size_t size, cudaStream_t) {
  return cudaMalloc(block, size);
}
cudaError_t cudaMallocManaged(void** block, size_t size, unsigned) { return cudaMalloc(block, size); }
cudaError_t cudaMallocHost(void** block, size_t size) { return cudaMalloc(block, size); }
cudaError_t cudaHostAlloc(void** block, size_t size, unsigned) { return cudaMalloc(block, size); }
cudaError_t cudaHostGetDevicePointer(void** place, void* block, unsigned) {
  return give(place, block);
}

cudaError_t cudaFree(void* block) { return result(block ? ask("free", block) : 0); }
cudaError_t cudaFreeAsync(void* block, cudaStream_t) { return cudaFree(block); }
cudaError_t cudaFreeHost(void* block) { return cudaFree(block); }

cudaError_t cudaMemcpy(void* to, const void* from, size_t count, cudaMemcpyKind kind) {
  return result(ask("copy", kind, to, from, count));
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t count, cudaMemcpyKind kind,
                            cudaStream_t) {
  return cudaMemcpy(to, from, count, kind);
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  if (width > to_pitch || width > from_pitch) return result(cudaErrorInvalidPitchValue);
  return result(ask("copy", kind, to, from, width, height, to_pitch, from_pitch));
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind);
}

cudaError_t cudaMemset(void* to, int value, size_t count) {
  return result(ask("fill", to, value, count));
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t count, cudaStream_t) {
  return cudaMemset(to, value, count);
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return locate(reinterpret_cast<char**>(address), symbol, 0, 0);
}

cudaError_t cudaGetSymbolSize(size_t* size, const void* symbol) {
  const Symbol* variable = find(symbol);
  return variable ? give(size, variable->size) : result(cudaErrorInvalidSymbol);
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t count, size_t offset,
                               cudaMemcpyKind kind) {
  char* to;
  return locate(&to, symbol, offset, count) ?: cudaMemcpy(to, from, count, kind);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t count,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyToSymbol(symbol, from, count, offset, kind);
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t count, size_t offset,
                                 cudaMemcpyKind kind) {
  char* from;
  return locate(&from, symbol, offset, count) ?: cudaMemcpy(to, from, count, kind);
}
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t count, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyFromSymbol(to, symbol, count, offset, kind);
}

}  // extern "C"
