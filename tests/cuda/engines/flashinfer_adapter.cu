#include <flashinfer/pos_enc.cuh>
extern "C" int rope(half* q, half* k, float* cache, int64_t* positions, int n, int qh, int kh, int d, int r, long qn, long qs, long kn, long ks) {
  return flashinfer::BatchQKApplyRotaryPosIdsCosSinCache(q, k, q, k, cache, positions, n, qh, kh, r, d, qn, qs, kn, ks, qn, qs, kn, ks, false);
}
