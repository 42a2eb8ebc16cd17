// What compiled kernels call in the runtime.
#pragma once
#include <stddef.h>
#include <stdint.h>

namespace ropespec {
enum class WarpOp { sync, shuffle, ballot, match, active_mask };
struct Votes {
  int yes, voters;
};
}  // namespace ropespec

#pragma GCC visibility push(default)
extern "C" {
ropespec::Votes ropespec_barrier(int vote);
uint64_t ropespec_warp(ropespec::WarpOp op, uint32_t mask, uint64_t value, int source_lane);
void ropespec_atomic_load(const void* address, void* value, size_t size);
void ropespec_atomic_store(void* address, const void* value, size_t size);
void ropespec_fence();
[[noreturn]] void ropespec_trap();
}
#pragma GCC visibility pop
