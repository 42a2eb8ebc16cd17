// Stands in for the toolkit's header: a block, and its tiles of up to one warp.
#pragma once
#pragma GCC system_header

namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return ropespec::rank_in_block(); }
  static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned size() { return num_threads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
};

template <unsigned Size, class Parent = void> struct thread_block_tile {
  static_assert(Size <= warpSize, "a tile of several warps cannot be emulated");

  static constexpr unsigned num_threads() { return Size; }
  static constexpr unsigned size() { return Size; }
  static unsigned thread_rank() { return thread_block::thread_rank() % Size; }
  static unsigned meta_group_rank() { return thread_block::thread_rank() / Size; }
  static unsigned meta_group_size() { return (thread_block::size() + Size - 1) / Size; }
  static void sync() { __syncwarp(lanes()); }
  static int any(int vote) { return __any_sync(lanes(), vote); }
  static int all(int vote) { return __all_sync(lanes(), vote); }
  static unsigned ballot(int vote) { return __ballot_sync(lanes(), vote) >> first_lane(); }
  template <class T> static T shfl(T x, int from) { return __shfl_sync(lanes(), x, from, Size); }
  template <class T> static T shfl_up(T x, int by) { return __shfl_up_sync(lanes(), x, by, Size); }
  template <class T> static T shfl_down(T x, int by) { return __shfl_down_sync(lanes(), x, by, Size); }
  template <class T> static T shfl_xor(T x, int by) { return __shfl_xor_sync(lanes(), x, by, Size); }

  template <class Other> operator thread_block_tile<Size, Other>() const { return {}; }

 private:
  static unsigned first_lane() { return ropespec::lane() & -Size; }
  static unsigned lanes() { return ~0u >> (warpSize - Size) << first_lane(); }
};

inline thread_block this_thread_block() { return {}; }
template <unsigned Size> thread_block_tile<Size> tiled_partition(thread_block) { return {}; }
template <class Group> void sync(const Group& group) { group.sync(); }

}  // namespace cooperative_groups
