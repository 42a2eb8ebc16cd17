// The emulator's runtime. ../abi.py mirrors Region, LaunchSettings, Actor, Fault and Outcome.
#pragma once
#include "abi.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
// The instruction in the kernel that called a hook.
#define CALLER (reinterpret_cast<uint64_t>(__builtin_return_address(0)) - 1)

namespace ropespec {

constexpr int WARP = 32, MAX_THREADS = 1024, MAX_AXES = 16;

// Memory that a kernel may touch: runs of bytes, repeated along axes of descending stride.
struct Region {
  uint64_t begin, span, run, axes, counts[MAX_AXES], strides[MAX_AXES];
  uint64_t shared;
  uint64_t constant;  // nothing writes it, so it cannot be raced on
  uint64_t touched;   // set here: the last block to use shared memory, counted from 1
};

struct LaunchSettings {
  void (*kernel)(void**);
  void** arguments;
  uint64_t grid[3], block[3];
  Region* regions;
  uint64_t region_count;
  uint64_t image;       // where the kernel's library is loaded
  uint64_t first_block, end_block;
  uint64_t step_limit;  // basic blocks that the threads of one block may run in all
  uint64_t patience;    // and all blocks together
};

enum class Kind : uint64_t {
  none, stray, misaligned, index, overflow, race, barrier, warp, own_lane,
  hang, trap, division, unreachable, shift,
};

struct Actor {
  uint64_t block, thread, pc, writes;
};

struct Fault {
  Kind kind;
  uint64_t address;
  Actor actor, other;
};

struct Outcome {
  Fault fault, race;  // the first of each
  uint64_t atomics, fences;
  uint64_t polling;  // a thread that hangs keeps reading volatile or atomic memory
  uint64_t unfinished;  // patience ran out
};

// Time passes in ticks: one for each block that starts, and each barrier that opens.
struct Thread {
  uint32_t index;
  uint64_t stack;
  uint32_t met[WARP];  // what a lane did before this tick is ordered before this thread
};

constexpr uint64_t STACK_BYTES = 1 << 20;

extern const LaunchSettings* launch;
extern Outcome* outcome;
extern Thread* current;  // null outside a kernel
extern uint64_t block_index;
extern int64_t steps_left, last_poll;
extern uint32_t tick, block_tick, barrier_tick;

// threads.cpp
bool is_coordinate(uint64_t address);
[[noreturn]] void stop_thread(Kind kind, uint64_t pc, uint64_t address = 0, bool writes = false);

// memory.cpp
enum Access { READ = 0, WRITE = 1, ATOMIC = 2 };
void check_access(uint64_t address, uint64_t size, int access, uint64_t pc);
void settle_repeated_write();
void forget_accesses();

inline void touch(const volatile void* pointer, uint64_t size, int access, uint64_t pc) {
  uint64_t address = reinterpret_cast<uint64_t>(pointer);
  if (current && address - current->stack >= STACK_BYTES) check_access(address, size, access, pc);
}

}  // namespace ropespec
