// Runs a grid one block at a time. A thread runs on a fiber until it ends or has to wait.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <vector>

#include "runtime.h"

struct Coordinates {
  uint32_t x, y, z;
};
#pragma GCC visibility push(default)
extern "C" {
Coordinates threadIdx, blockIdx, blockDim, gridDim;
}
#pragma GCC visibility pop

namespace ropespec {

const LaunchSettings* launch;
Outcome* outcome;
Thread* current;
uint64_t block_index;
int64_t steps_left, last_poll;
uint32_t tick, block_tick, barrier_tick;

namespace {

// swapcontext makes a system call, so it only starts a fiber; _longjmp does the switching.
struct Fiber {
  jmp_buf start, resume;
  uint64_t stack;
};

struct Lane : Thread {
  Coordinates coordinates;
  Fiber* fiber;
  // What it waits for, and then what it gets.
  WarpOp op;
  uint32_t mask;
  int source;
  uint64_t value, result, pc;
};

// Sets of lanes. A live lane that is neither ready nor waiting for its warp is at a barrier.
struct Warp {
  uint32_t live, unstarted, ready, waiting;
};

Lane lanes[MAX_THREADS];
Warp warps[MAX_THREADS / WARP];
Fiber fibers[MAX_THREADS];
std::vector<Fiber*> idle;
int fiber_count, thread_count, warp_count;
jmp_buf scheduler;
Votes votes;

Lane& self() { return *static_cast<Lane*>(current); }
uint32_t bit(uint32_t thread) { return 1u << thread % WARP; }
Actor actor(const Lane& lane) { return {block_index, lane.index, lane.pc, 0}; }

template <class Visit>
void each(uint32_t set, Visit visit) {
  for (; set; set &= set - 1) visit(__builtin_ctz(set));
}

void report(Fault fault) {
  if (outcome->fault.kind == Kind::none) outcome->fault = fault;
}

void become(Lane& lane, Fiber* fiber) {
  Warp& warp = warps[lane.index / WARP];
  warp.ready &= ~bit(lane.index);
  warp.unstarted &= ~bit(lane.index);
  lane.fiber = fiber;
  lane.stack = fiber->stack;
  threadIdx = lane.coordinates;
  current = &lane;
}

// Ends the current thread. The warp's next one takes over the fiber, which saves two switches.
bool pass_fiber_on() {
  settle_repeated_write();
  Lane& lane = self();
  Warp& warp = warps[lane.index / WARP];
  warp.live &= ~bit(lane.index);
  if (!warp.unstarted || steps_left < 0) {
    idle.push_back(lane.fiber);
    return false;
  }
  become(lanes[lane.index / WARP * WARP + __builtin_ctz(warp.unstarted)], lane.fiber);
  return true;
}

void fiber_main() {
  if (_setjmp(fibers[fiber_count].start)) {
    do launch->kernel(launch->arguments);
    while (pass_fiber_on());
  }
  _longjmp(scheduler, 1);
}

bool add_fiber() {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (stack == MAP_FAILED) return false;
  mprotect(stack, 1 << 16, PROT_NONE);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  // Staggered, or the tops of all stacks would compete for the same cache lines.
  context.uc_stack.ss_size = STACK_BYTES - fiber_count % 64 * 832;
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  fibers[fiber_count].stack = reinterpret_cast<uint64_t>(stack);
  if (!_setjmp(scheduler)) setcontext(&context);
  ++fiber_count;
  return true;
}

void enter(Lane& lane) {
  if (_setjmp(scheduler)) return;
  if (warps[lane.index / WARP].unstarted & bit(lane.index)) {
    become(lane, idle.back());
    idle.pop_back();
    _longjmp(lane.fiber->start, 1);
  }
  become(lane, lane.fiber);
  _longjmp(lane.fiber->resume, 1);
}

void wait() {
  settle_repeated_write();
  if (!_setjmp(self().fiber->resume)) _longjmp(scheduler, 1);
}

void order(Lane* warp_lanes, uint32_t group) {
  uint32_t met[WARP] = {};
  if (~group) {  // else every entry is overwritten anyway
    each(group, [&](int lane) {
      for (int i = 0; i < WARP; ++i) met[i] = std::max(met[i], warp_lanes[lane].met[i]);
    });
  }
  ++tick;
  each(group, [&](int lane) { met[lane] = tick; });
  each(group, [&](int lane) { std::copy_n(met, WARP, warp_lanes[lane].met); });
}

void complete(Warp& warp, Lane* warp_lanes, uint32_t group) {
  WarpOp op = warp_lanes[__builtin_ctz(group)].op;
  each(group, [&](int index) {
    Lane& lane = warp_lanes[index];
    lane.result = op == WarpOp::active_mask ? group : 0;
    // An absent lane's value is undefined. All ones are NaN in every float format.
    if (op == WarpOp::shuffle)
      lane.result = group & bit(lane.source) ? warp_lanes[lane.source].value : ~0ull;
    if (op == WarpOp::ballot || op == WarpOp::match) {
      uint64_t wanted = op == WarpOp::ballot ? 1 : lane.value;
      each(group, [&](int i) { lane.result |= warp_lanes[i].value == wanted ? bit(i) : 0; });
    }
  });
  if (op != WarpOp::active_mask) order(warp_lanes, group);
  warp.waiting &= ~group;
  warp.ready |= group;
}

// The waiting lanes that are in the same operation as `lane`.
uint32_t companions(const Warp& warp, const Lane* warp_lanes, const Lane& lane) {
  uint32_t group = 0;
  each(warp.waiting, [&](int index) {
    const Lane& other = warp_lanes[index];
    bool same = lane.op == WarpOp::active_mask ? other.pc == lane.pc : other.mask == lane.mask;
    if (other.op == lane.op && same) group |= bit(index);
  });
  return group;
}

// As since Volta, nobody waits for a thread that has ended.
bool complete_an_operation(Warp& warp, Lane* warp_lanes) {
  for (uint32_t left = warp.waiting; left;) {
    const Lane& lane = warp_lanes[__builtin_ctz(left)];
    uint32_t group = companions(warp, warp_lanes, lane);
    if (!(lane.mask & warp.live & ~group)) {
      complete(warp, warp_lanes, group);
      return true;
    }
    left &= ~group;
  }
  return false;
}

bool run_warp(int number) {
  Warp& warp = warps[number];
  Lane* warp_lanes = lanes + number * WARP;
  do {
    while (warp.ready && steps_left >= 0) enter(warp_lanes[__builtin_ctz(warp.ready)]);
    if (steps_left < 0) return false;
  } while (complete_an_operation(warp, warp_lanes));
  if (!warp.waiting) return true;
  const Lane& stuck = warp_lanes[__builtin_ctz(warp.waiting)];
  uint32_t absent = stuck.mask & warp.live & ~companions(warp, warp_lanes, stuck);
  report({Kind::warp, stuck.mask, actor(stuck), actor(warp_lanes[__builtin_ctz(absent)])});
  return false;
}

// False once the block is over.
bool open_barrier() {
  const Lane* first = nullptr;
  const Lane* elsewhere = nullptr;
  votes = {};
  for (int number = 0; number < warp_count; ++number) {
    warps[number].ready = warps[number].live;
    each(warps[number].live, [&](int index) {
      const Lane& lane = lanes[number * WARP + index];
      if (!first) first = &lane;
      if (!elsewhere && lane.pc != first->pc) elsewhere = &lane;
      votes = {votes.yes + (lane.value != 0), votes.voters + 1};
    });
  }
  if (elsewhere) report({Kind::barrier, 0, actor(*first), actor(*elsewhere)});
  barrier_tick = ++tick;
  return first && !elsewhere;
}

void run_block() {
  block_tick = barrier_tick = ++tick;
  steps_left = launch->step_limit;
  last_poll = INT64_MAX;
  for (int number = 0; number < warp_count; ++number) {
    uint32_t all = ~0u >> (WARP - std::min(WARP, thread_count - number * WARP));
    warps[number] = {all, all, all, 0};
  }
  do {
    for (int number = 0; number < warp_count; ++number)
      if (!run_warp(number)) return;
  } while (open_barrier());
}

Coordinates coordinates_of(uint64_t index, const uint64_t* size) {
  return {uint32_t(index % size[0]), uint32_t(index / size[0] % size[1]),
          uint32_t(index / size[0] / size[1])};
}

}  // namespace

bool is_coordinate(uint64_t address) {
  for (const Coordinates* variable : {&threadIdx, &blockIdx, &blockDim, &gridDim})
    if (address - reinterpret_cast<uint64_t>(variable) < sizeof(Coordinates)) return true;
  return false;
}

// The rest of the block still runs: a bad index often comes from a race that has yet to show.
void stop_thread(Kind kind, uint64_t pc, uint64_t address, bool writes) {
  report({kind, address, {block_index, current->index, pc, writes}, {}});
  _longjmp(pass_fiber_on() ? self().fiber->start : scheduler, 1);
}

EXPORT Votes ropespec_barrier(int vote) {
  self().value = vote;
  self().pc = CALLER;
  wait();
  return votes;
}

EXPORT uint64_t ropespec_warp(WarpOp op, uint32_t mask, uint64_t value, int source_lane) {
  Lane& lane = self();
  if (op != WarpOp::active_mask && !(mask & bit(lane.index)))
    stop_thread(Kind::own_lane, CALLER, mask);
  lane.op = op, lane.mask = mask, lane.value = value, lane.source = source_lane, lane.pc = CALLER;
  warps[lane.index / WARP].waiting |= bit(lane.index);
  wait();
  return lane.result;
}

// Stops after the first block that goes wrong. False if there is no memory for the stacks.
EXPORT bool ropespec_launch(const LaunchSettings* request, Outcome* result) {
  launch = request, outcome = result;
  const uint64_t *grid = launch->grid, *block = launch->block;
  gridDim = {uint32_t(grid[0]), uint32_t(grid[1]), uint32_t(grid[2])};
  blockDim = {uint32_t(block[0]), uint32_t(block[1]), uint32_t(block[2])};
  thread_count = block[0] * block[1] * block[2];
  warp_count = (thread_count + WARP - 1) / WARP;
  while (fiber_count < thread_count)
    if (!add_fiber()) return false;
  idle.clear();
  for (int index = 0; index < thread_count; ++index) {
    idle.push_back(&fibers[index]);
    lanes[index] = {};
    lanes[index].index = index;
    lanes[index].coordinates = coordinates_of(index, block);
  }
  tick = 0;
  uint64_t steps = 0;
  for (block_index = launch->first_block; block_index < launch->end_block; ++block_index) {
    if ((outcome->unfinished = steps > launch->patience)) break;
    blockIdx = coordinates_of(block_index, grid);
    run_block();
    steps += launch->step_limit - steps_left;
    if (outcome->fault.kind != Kind::none) break;  // after a race, the values are still judged
  }
  current = nullptr;
  forget_accesses();
  return true;
}

}  // namespace ropespec
