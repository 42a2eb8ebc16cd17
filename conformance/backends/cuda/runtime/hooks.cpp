// What g++'s sanitizers call. Standing in for their libraries lets a kernel load into Python.
#include <math.h>
#include <string.h>

#include "runtime.h"

using namespace ropespec;

// -fsanitize=thread: before each load and store.
#define ACCESS_HOOKS(size)                                                          \
  EXPORT void __tsan_read##size(void* p) { touch(p, size, READ, CALLER); }          \
  EXPORT void __tsan_write##size(void* p) { touch(p, size, WRITE, CALLER); }        \
  EXPORT void __tsan_volatile_write##size(void* p) { touch(p, size, WRITE, CALLER); } \
  EXPORT void __tsan_volatile_read##size(void* p) {                                 \
    if (current && uint64_t(p) - current->stack >= STACK_BYTES) last_poll = steps_left; \
    touch(p, size, READ, CALLER);                                                   \
  }
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)
EXPORT void __tsan_read_range(void* p, size_t size) { touch(p, size, READ, CALLER); }
EXPORT void __tsan_write_range(void* p, size_t size) { touch(p, size, WRITE, CALLER); }
EXPORT void __tsan_vptr_update(void*, void*) {}
EXPORT void __tsan_init() {}

// -fsanitize-coverage=trace-pc: at each basic block.
EXPORT void __sanitizer_cov_trace_pc() {
  if (--steps_left >= 0 || !current) return;
  outcome->polling = last_poll < int64_t(launch->step_limit / 2);
  stop_thread(Kind::hang, CALLER);
}

// -fsanitize=undefined, in part.
#define STOP_AT(name, kind) \
  EXPORT void __ubsan_handle_##name() { stop_thread(Kind::kind, CALLER); }
STOP_AT(add_overflow, overflow)
STOP_AT(sub_overflow, overflow)
STOP_AT(mul_overflow, overflow)
STOP_AT(negate_overflow, overflow)
STOP_AT(divrem_overflow, division)
STOP_AT(shift_out_of_bounds, shift)
STOP_AT(out_of_bounds, index)
STOP_AT(missing_return, unreachable)
STOP_AT(builtin_unreachable, unreachable)
EXPORT void __ubsan_handle_type_mismatch_v1(void*, uint64_t address) {
  stop_thread(Kind::misaligned, CALLER, address);
}

// The linker's --wrap: library functions that use the kernel's pointers.
#define COPY_HOOK(name)                                                   \
  EXPORT void* __wrap_##name(void* to, const void* from, size_t size) {   \
    touch(from, size, READ, CALLER);                                      \
    touch(to, size, WRITE, CALLER);                                       \
    return memmove(to, from, size);                                       \
  }
COPY_HOOK(memcpy) COPY_HOOK(memmove)
EXPORT void* __wrap_memset(void* to, int byte, size_t size) {
  touch(to, size, WRITE, CALLER);
  return memset(to, byte, size);
}
EXPORT void __wrap___assert_fail() { stop_thread(Kind::trap, CALLER); }

EXPORT void ropespec_trap() { stop_thread(Kind::trap, CALLER); }
EXPORT void ropespec_fence() { outcome->fences = true; }

// No other thread runs between an atomic's load and its store.
EXPORT void ropespec_atomic_load(const void* address, void* value, size_t size) {
  outcome->atomics = true;
  last_poll = steps_left;
  touch(address, size, READ | ATOMIC, CALLER);
  memcpy(value, address, size);
}
EXPORT void ropespec_atomic_store(void* address, const void* value, size_t size) {
  touch(address, size, WRITE | ATOMIC, CALLER);
  memcpy(address, value, size);
}
