// Launchers with a C interface, for load_library.
#include <algorithm>
#include <cstdint>

enum Fault { none, one_pass, tokens_in_y, unguarded_empty, long_copy, only_on_an_h100,
             int_count, unsigned_count, stray_copy, float_slot };

struct Call {
  const float *x, *cos, *sin;
  float* out;
  int64_t tokens, heads, pairs;
};

__device__ void rotate(const Call& call, int64_t i) {
  const int64_t row = i / call.pairs, first = row * call.pairs + i;
  const int64_t angle = row / call.heads * call.pairs + i % call.pairs;
  const float a = call.x[first], b = call.x[first + call.pairs];
  call.out[first] = a * call.cos[angle] - b * call.sin[angle];
  call.out[first + call.pairs] = b * call.cos[angle] + a * call.sin[angle];
}

__global__ void strided(Call call, bool loops) {
  const int64_t count = call.tokens * call.heads * call.pairs;
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    rotate(call, i);
    if (!loops) break;
  }
}

__global__ void by_token(Call call) {
  const int64_t count = call.heads * call.pairs;
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) rotate(call, blockIdx.y * count + i);
}

__constant__ int offset;
__device__ int total;

__global__ void __launch_bounds__(128) add(const int* from, int* to) {
  to[threadIdx.x] = from[threadIdx.x] + offset;
  atomicAdd(&total, to[threadIdx.x]);
}

__global__ void shared_ends(int* to, int last) {
  extern __shared__ int room[];
  room[last] = 7;
  *to = room[last];
}

__global__ void halves(const int* first, const int* second, int* to, int half, long skip) {
  to[threadIdx.x] = threadIdx.x < half ? first[threadIdx.x] : second[threadIdx.x + skip];
}

__global__ void own_number(int* to) { to[blockIdx.x] = blockIdx.x; }

__global__ void trap() { __trap(); }

static int sm_count() {
  int count;
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0);
  return count;
}

extern "C" {

int rope(Call call, Fault fault) {
  if (!call.tokens && fault != unguarded_empty) return cudaSuccess;
  if (fault == tokens_in_y || fault == unguarded_empty) {
    by_token<<<dim3(1, call.tokens), 128>>>(call);
    return cudaGetLastError();
  }
  const int64_t row = call.heads * call.pairs * 2;
  if (fault == int_count) call.tokens = int(call.tokens * row) / row;
  if (fault == unsigned_count) call.tokens = unsigned(call.tokens * row) / row;
  if (fault == long_copy)
    cudaMemcpy(call.out, call.x, call.tokens * call.heads * call.pairs * 8 + 4, cudaMemcpyDefault);
  if (fault == stray_copy) cudaMemcpy(call.out - (1ll << 31), call.x, 4, cudaMemcpyDeviceToDevice);
  if (fault == only_on_an_h100 && sm_count() == 132) call.tokens -= 1;
  int resident;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, strided, 128, 0);
  cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {dim3(resident * sm_count()), dim3(128), 0, nullptr, &overlap, 1};
  return cudaLaunchKernelEx(&config, strided, call, fault != one_pass);
}

// Its grid is too small for large inputs, by an answer that it keeps.
int rope_remembering(Call call, Fault) {
  static const int sms = sm_count();
  strided<<<sms * 2, 128>>>(call, false);
  return cudaGetLastError();
}

// Copies a cache of float32, and then each row to its slot.
void copy_and_write(float* to, const float* cache, int64_t size, const float* rows,
                    const int64_t* slots, int tokens, int width, Fault fault) {
  const auto kind = cudaMemcpyDeviceToDevice;
  cudaMemcpy(to, cache, fault == unsigned_count ? unsigned(4 * size) : 4 * size, kind);
  for (int token = 0; token < tokens; token++) {
    int64_t slot;
    cudaMemcpy(&slot, slots + token, sizeof slot, cudaMemcpyDeviceToHost);
    if (fault == float_slot) slot = float(slot);
    cudaMemcpy(to + slot * width, rows + token * width, 4 * width, kind);
  }
}

int add_to(const int* from, int* to, int threads) {
  void* arguments[] = {&from, &to};
  return cudaLaunchKernel((void*)add, 1, threads, arguments, 0, nullptr);
}

// Adds 10 to each of the host's numbers, through a block of `room` of them. Returns the results' sum.
int add_on_the_device(int* numbers, int count, int room) {
  int *block, ten = 10, sum = 0;
  cudaStream_t stream;
  cudaEvent_t done;
  cudaStreamCreate(&stream), cudaEventCreate(&done);
  cudaMalloc(&block, room * sizeof(int));
  cudaMemsetAsync(block, 0, room * sizeof(int), stream);
  cudaMemcpyAsync(block, numbers, std::min(count, room) * sizeof(int), cudaMemcpyDefault, stream);
  cudaMemcpyToSymbol(offset, &ten, sizeof ten), cudaMemcpyToSymbol(total, &sum, sizeof sum);
  add<<<1, count, 0, stream>>>(block, block);
  cudaEventRecord(done, stream), cudaEventSynchronize(done);
  cudaMemcpy(numbers, block, std::min(count, room) * sizeof(int), cudaMemcpyDeviceToHost);
  cudaMemcpyFromSymbol(&sum, total, sizeof sum);
  ten = 0, cudaMemcpyToSymbol(offset, &ten, sizeof ten);
  cudaFree(block), cudaEventDestroy(done), cudaStreamDestroy(stream);
  return sum;
}

void join(const int* first, const int* second, int* to, int half, int threads, long back) {
  halves<<<1, threads>>>(first, second - back, to, half, back - half);
}

int use_shared(int* to, int bytes, int request) {
  const auto attribute = cudaFuncAttributeMaxDynamicSharedMemorySize;
  if (request && cudaFuncSetAttribute(shared_ends, attribute, request)) return cudaGetLastError();
  shared_ends<<<1, 1, bytes>>>(to, bytes / 4 - 1);
  return cudaGetLastError();
}

void errors_of_an_empty_grid(int* codes) {
  cudaGetLastError();
  trap<<<0, 1>>>();
  codes[0] = cudaPeekAtLastError(), codes[1] = cudaGetLastError(), codes[2] = cudaGetLastError();
}

void number_blocks(int* to, int blocks) { own_number<<<blocks, 1>>>(to); }

void trap_unchecked() { trap<<<1, 1>>>(); }

void replay() { cudaGraphLaunch(nullptr, nullptr); }

int clock_rate() {
  int rate;
  cudaDeviceGetAttribute(&rate, cudaDevAttrClockRate, 0);
  return rate;
}

}  // extern "C"
