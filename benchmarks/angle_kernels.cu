// Tables of cosines and sines, from frequencies that are computed on the device.
template <bool ByExp>
__global__ void table(const long long* positions, float* cos, float* sin, int pairs, float base,
                      float factor) {
  const long long token = blockIdx.x;
  for (int i = threadIdx.x; i < pairs; i += blockDim.x) {
    const float exponent = float(i) / pairs;
    const float frequency = ByExp ? expf(-exponent * logf(base)) : 1 / powf(base, exponent);
    sincosf(positions[token] * (frequency / factor), sin + token * pairs + i,
            cos + token * pairs + i);
  }
}
