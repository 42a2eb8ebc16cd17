// Thread coordinates, barriers, warp operations, atomics and cache-hinted accesses.

#define __DEVICE_LAUNCH_PARAMETERS_H__  // which would declare these again
#pragma GCC visibility push(default)
extern "C" const uint3 threadIdx, blockIdx, blockDim, gridDim;
#pragma GCC visibility pop
constexpr int warpSize = 32;

inline void __syncthreads() { ropespec_barrier(0); }
inline int __syncthreads_count(int vote) { return ropespec_barrier(vote).yes; }
inline int __syncthreads_or(int vote) { return ropespec_barrier(vote).yes != 0; }
inline int __syncthreads_and(int vote) { return ropespec_barrier(!vote).yes == 0; }
inline void __threadfence() { ropespec_fence(); }
inline void __threadfence_block() { ropespec_fence(); }
inline void __threadfence_system() { ropespec_fence(); }
inline void __nanosleep(unsigned) {}
[[noreturn]] inline void __trap() { ropespec_trap(); }

namespace ropespec {

// Keeps an argument out of deduction, so that it converts as it would for CUDA's overloads.
template <class T> using Given = std::common_type_t<T>;

inline unsigned rank_in_block() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}
inline int lane() { return rank_in_block() % warpSize; }

template <class T> uint64_t bits_of(T value) {
  static_assert(sizeof(T) <= 8, "a warp operation takes at most 8 bytes");
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  return bits;
}

// From a lane that is counted from the start of this lane's segment of `width`.
template <class T> T shuffle(unsigned mask, T value, int offset, int width) {
  uint64_t bits =
      ropespec_warp(WarpOp::shuffle, mask, bits_of(value), ((lane() & -width) + offset) & 31);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T, class Update> T atomic(T* address, Update update) {
  T old;
  ropespec_atomic_load(address, &old, sizeof(T));
  T updated = update(old);
  ropespec_atomic_store(address, &updated, sizeof(T));
  return old;
}

}  // namespace ropespec

inline void __syncwarp(unsigned mask = ~0u) { ropespec_warp(ropespec::WarpOp::sync, mask, 0, 0); }
inline unsigned __activemask() { return ropespec_warp(ropespec::WarpOp::active_mask, 0, 0, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return ropespec_warp(ropespec::WarpOp::ballot, mask, vote != 0, 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
  return ropespec_warp(ropespec::WarpOp::match, mask, ropespec::bits_of(value), 0);
}

// A source past the segment gives the lane its own value back. Only xor may reach an earlier one.
template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return ropespec::shuffle(mask, value, source & (width - 1), width);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  int own = ropespec::lane() & (width - 1), source = own - int(delta & 31);
  return ropespec::shuffle(mask, value, source < 0 ? own : source, width);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  int own = ropespec::lane() & (width - 1), source = own + int(delta & 31);
  return ropespec::shuffle(mask, value, source < width ? source : own, width);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
  int lane = ropespec::lane(), source = (lane ^ (flip & 31)) - (lane & -width);
  return ropespec::shuffle(mask, value, source < width ? source : lane & (width - 1), width);
}

#define ROPESPEC_ATOMIC(name, updated)                                  \
  template <class T> T name(T* address, ropespec::Given<T> value) {     \
    return ropespec::atomic(address, [&](T old) { return T(updated); }); \
  }
ROPESPEC_ATOMIC(atomicAdd, old + value)
ROPESPEC_ATOMIC(atomicSub, old - value)
ROPESPEC_ATOMIC(atomicExch, value)
ROPESPEC_ATOMIC(atomicMin, value < old ? value : old)
ROPESPEC_ATOMIC(atomicMax, value > old ? value : old)
ROPESPEC_ATOMIC(atomicAnd, old & value)
ROPESPEC_ATOMIC(atomicOr, old | value)
ROPESPEC_ATOMIC(atomicXor, old ^ value)
ROPESPEC_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
ROPESPEC_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
template <class T> T atomicCAS(T* address, ropespec::Given<T> expected, ropespec::Given<T> value) {
  return ropespec::atomic(address, [&](T old) { return old == expected ? value : old; });
}

#define ROPESPEC_LOAD(name) \
  template <class T> T name(const T* address) { return *address; }
#define ROPESPEC_STORE(name) \
  template <class T> void name(T* address, ropespec::Given<T> value) { *address = value; }
ROPESPEC_LOAD(__ldg) ROPESPEC_LOAD(__ldca) ROPESPEC_LOAD(__ldcg)
ROPESPEC_LOAD(__ldcs) ROPESPEC_LOAD(__ldlu) ROPESPEC_LOAD(__ldcv)
ROPESPEC_STORE(__stwb) ROPESPEC_STORE(__stcg) ROPESPEC_STORE(__stcs) ROPESPEC_STORE(__stwt)
