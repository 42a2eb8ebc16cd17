// For ../host/bindings.cpp.
__global__ void add_one_kernel(const float* from, float* to) { to[blockIdx.x] = from[blockIdx.x] + 1; }

void add_one(const float* from, float* to, int count, cudaStream_t stream) {
  if (count) add_one_kernel<<<count, 1, 0, stream>>>(from, to);
}
