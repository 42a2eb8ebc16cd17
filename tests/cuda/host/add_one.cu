__global__ void add_one_kernel(const float* from, float* to) {
  if (from[threadIdx.x] == 12345) asm("pmevent 0;");  // which the executor does not have
  to[threadIdx.x] = from[threadIdx.x] + 1;
}

void add_one(const float* from, float* to, int count, cudaStream_t stream) {
  add_one_kernel<<<count > 0, count, 0, stream>>>(from, to);
}
