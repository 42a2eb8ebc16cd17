#include <flashinfer/pos_enc.cuh>
extern "C" int rope(half* q, half* k, half* q_out, half* k_out, float* cache, int64_t* positions,
                    int n, int qh, int kh, int d, int r, const long* s) {
  return flashinfer::BatchQKApplyRotaryPosIdsCosSinCache(q, k, q_out, k_out, cache, positions,
      n, qh, kh, r, d, s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], false);
}
