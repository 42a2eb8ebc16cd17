// Checks each access: it must lie in a region, and be ordered after those that it conflicts with.
#include <string.h>

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "runtime.h"

namespace ropespec {
namespace {

struct Stamp {
  uint32_t tick;  // 0 for none
  uint32_t block, pc;
  uint16_t thread, access;
};

// Two readers are kept, so that a thread's own read cannot hide another's from its write.
struct Cell {
  Stamp write, reads[2];
};

constexpr uint64_t PAGE = 1024, RECENT = 256;

// A cell covers 2^shift bytes: as many as the narrowest access to the page so far.
struct Page {
  int shift;
  std::vector<Cell> cells;
};

std::unordered_map<uint64_t, Page> pages;
struct {
  uint64_t number;
  Page* page;
} recent[RECENT];

// Threads often all store one value in one place, which does no harm. Hooks run
// before the store, so whether it changed anything is settled later.
struct {
  Fault fault;
  std::vector<char> before;
} repeated;

bool holds(const Region& region, uint64_t address, uint64_t size) {
  uint64_t offset = address - region.begin;
  if (offset >= region.span) return false;
  for (uint64_t axis = 0; axis < region.axes; ++axis) {
    uint64_t stride = region.strides[axis];
    offset -= std::min(offset / stride, region.counts[axis] - 1) * stride;
  }
  return size <= region.run && offset <= region.run - size;
}

Page& page_of(uint64_t address, int shift) {
  auto& slot = recent[address / PAGE % RECENT];
  if (!slot.page || slot.number != address / PAGE) slot = {address / PAGE, &pages[address / PAGE]};
  Page& page = *slot.page;
  if (page.cells.empty()) {
    page = {shift, std::vector<Cell>(PAGE >> shift)};
  } else if (shift < page.shift) {
    std::vector<Cell> finer(PAGE >> shift);
    for (size_t i = 0; i < finer.size(); ++i) finer[i] = page.cells[i >> (page.shift - shift)];
    page = {shift, std::move(finer)};
  }
  return page;
}

// Whether a past access is sure to come before the current thread's, on any schedule.
bool precedes(const Stamp& past, bool shared) {
  if (past.tick < block_tick) return shared || !past.tick;  // each block has its own shared memory
  if (past.tick < barrier_tick || past.thread == current->index) return true;
  bool same_warp = past.thread / WARP == current->index / WARP;
  return same_warp && past.tick < current->met[past.thread % WARP];
}

const Stamp* conflict(const Cell& cell, int access, bool shared) {
  auto races = [&](const Stamp& past) {
    return !(past.access & access & ATOMIC) && !precedes(past, shared);
  };
  if (races(cell.write)) return &cell.write;
  if (access & WRITE)
    for (const Stamp& read : cell.reads)
      if (races(read)) return &read;
  return nullptr;
}

Actor actor_of(const Stamp& stamp) {
  return {stamp.block, stamp.thread, launch->image + stamp.pc, uint64_t(stamp.access & WRITE)};
}

void report(const Fault& race) {
  if (outcome->race.kind == Kind::none) outcome->race = race;
}

void record(uint64_t address, uint64_t size, const Stamp& now, bool shared) {
  int shift = __builtin_ctzll(address | size | 16);
  for (uint64_t at = address; at < address + size;) {
    Page& page = page_of(at, shift);
    Cell& cell = page.cells[at % PAGE >> page.shift];
    if (const Stamp* past = conflict(cell, now.access, shared)) {
      Fault race = {Kind::race, address, actor_of(now), actor_of(*past)};
      bool in_block = std::min(past->tick, cell.write.tick) >= block_tick;
      auto ordered = [&](const Stamp& read) { return precedes(read, shared); };
      bool blind = past->access == WRITE && std::all_of(cell.reads, cell.reads + 2, ordered);
      if (now.access == WRITE && (in_block || blind)) {
        repeated.fault = race;
        auto bytes = reinterpret_cast<const char*>(address);
        repeated.before.assign(bytes, bytes + size);
      } else {
        report(race);
      }
    }
    // Another block's write stays on record: whatever this one does next must agree with it too.
    bool foreign = cell.write.tick < block_tick && !precedes(cell.write, shared);
    if (!(now.access & WRITE))
      cell.reads[!precedes(cell.reads[0], shared)] = now;
    else if (!foreign || now.access != WRITE)
      cell.write = now;
    at += 1 << page.shift;
  }
}

}  // namespace

void check_access(uint64_t address, uint64_t size, int access, uint64_t pc) {
  if (access & WRITE) settle_repeated_write();
  if (!size) return;
  Region* end = launch->regions + launch->region_count;
  Region* region =
      std::find_if(launch->regions, end, [&](Region& r) { return holds(r, address, size); });
  if (region == end) {
    if (access == READ && is_coordinate(address)) return;
    stop_thread(Kind::stray, pc, address, access & WRITE);
  }
  if (region->constant) return;
  if (region->shared && region->touched != block_index + 1) {
    region->touched = block_index + 1;
    // NaN, or the last block's right answers would stand in for what this one never wrote.
    memset(reinterpret_cast<void*>(region->begin), 0xff, region->span);
  }
  Stamp now = {tick, uint32_t(block_index), uint32_t(pc - launch->image),
               uint16_t(current->index), uint16_t(access)};
  record(address, size, now, region->shared);
}

void settle_repeated_write() {
  if (repeated.before.empty()) return;
  auto after = reinterpret_cast<const char*>(repeated.fault.address);
  if (memcmp(after, repeated.before.data(), repeated.before.size())) report(repeated.fault);
  repeated.before.clear();
}

void forget_accesses() {
  pages.clear();
  memset(recent, 0, sizeof recent);
}

}  // namespace ropespec
