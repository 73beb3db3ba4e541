#include "client/sim/exec/ordering.h"

#include <algorithm>
#include <span>

namespace kiln::sim {

void Ordering::StartBlock() {
  block_start_ = last_barrier_ = ++clock_;
  block_starts_.push_back(block_start_);
  fences_.clear();
  seen_.clear();
  acquired_.clear();
}

void Ordering::SyncWarp(uint32_t first_thread, LaneMask lanes) {
  warp_syncs_.resize(threads_);
  ++clock_;
  PerLane<uint32_t> joined = {};
  for (int lane : Lanes(lanes)) {
    const PerLane<uint32_t>& known = warp_syncs_[first_thread + lane];
    for (int other = 0; other < kWarpSize; ++other) {
      joined[other] = std::max(joined[other], known[other]);
    }
    joined[lane] = clock_;
  }
  for (int lane : Lanes(lanes)) warp_syncs_[first_thread + lane] = joined;
}

void Ordering::ReleaseFence(uint32_t thread, bool device_wide) {
  fences_[thread] = {thread, block_start_, last_barrier_, ++clock_, device_wide};
}

void Ordering::AtomicWrite(uint32_t thread, uint64_t address) {
  if (const auto fence = fences_.find(thread); fence != fences_.end()) {
    released_[address].push_back(fence->second);
  }
}

void Ordering::AtomicRead(uint32_t thread, uint64_t address) {
  const auto found = released_.find(address);
  if (found == released_.end()) return;
  std::vector<Acquire>& seen = seen_[thread];
  if (!seen.empty() && seen.back().releases == &found->second) seen.pop_back();
  seen.push_back({.releases = &found->second, .count = found->second.size(), .thread = thread});
}

void Ordering::AcquireFence(uint32_t thread, bool device_wide) {
  const auto seen = seen_.find(thread);
  if (seen == seen_.end()) return;
  for (Acquire acquire : seen->second) {
    acquire.clock = clock_;
    acquire.device_wide = device_wide;
    acquired_.push_back(acquire);
  }
  if (device_wide) seen_.erase(seen);
}

bool Ordering::IsAcquired(Stamp earlier, uint32_t thread) const {
  const bool same_block = earlier.clock() >= block_start_;
  for (const Acquire& acquire : acquired_) {
    if (acquire.thread != thread && acquire.clock >= last_barrier_) continue;
    if (!same_block && !acquire.device_wide) continue;
    // The releases of the block that made the access are contiguous.
    const std::span releases(acquire.releases->data(), acquire.count);
    const uint32_t start = block_starts_[BlockOf(earlier)];
    for (const Release& release :
         std::ranges::equal_range(releases, start, {}, &Release::block_start)) {
      const uint32_t until =
          earlier.thread() == release.thread ? release.clock : release.last_barrier;
      if (earlier.clock() < until && (same_block || release.device_wide)) return true;
    }
  }
  return false;
}

uint64_t Ordering::BlockOf(Stamp stamp) const {
  return std::ranges::upper_bound(block_starts_, stamp.clock()) - block_starts_.begin() - 1;
}

}  // namespace kiln::sim
