#ifndef KILN_CLIENT_SIM_EXEC_ORDERING_H_
#define KILN_CLIENT_SIM_EXEC_ORDERING_H_

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "client/sim/program.h"
#include "client/sim/types.h"

namespace kiln::sim {

// Who made an access, and when.
class Stamp {
 public:
  Stamp() = default;
  Stamp(uint32_t clock, AccessKind kind, uint32_t pc, uint32_t thread)
      : bits_(uint64_t{clock} << 32 | pc << 13 | static_cast<uint32_t>(kind) << 10 | thread) {}

  uint32_t clock() const { return bits_ >> 32; }  // 0 if there was no access.
  uint32_t pc() const { return (bits_ >> 13) & LowBits(kPcBits); }
  AccessKind kind() const { return static_cast<AccessKind>((bits_ >> 10) & 7); }
  uint32_t thread() const { return bits_ & 1023; }

  // The same access by a later thread of the warp.
  Stamp ForLane(int lane) const {
    Stamp stamp = *this;
    stamp.bits_ += lane;
    return stamp;
  }

 private:
  uint64_t bits_ = 0;  // Bit fields would be stored in parts and loaded whole, which stalls.
};

// How far synchronization would have to reach to order an earlier access before the present.
enum class Distance : uint8_t { kOrdered, kWarp, kBlock, kGrid };

// The happens-before relation of one launch, whose blocks run one after another. A single clock
// ticks at every synchronization.
class Ordering {
 public:
  explicit Ordering(uint32_t threads) : threads_(threads) {}

  uint32_t now() const { return clock_; }
  uint32_t block_start() const { return block_start_; }
  bool exhausted() const { return clock_ >= uint32_t{7} << 29; }

  void StartBlock();
  void SyncBlock() { last_barrier_ = ++clock_; }
  void SyncWarp(uint32_t first_thread, LaneMask lanes);

  // A thread's fence and later atomic write hand its past to a thread that reads that location
  // atomically and then fences. `device_wide` is false for the scope .cta.
  void ReleaseFence(uint32_t thread, bool device_wide);
  void AtomicWrite(uint32_t thread, uint64_t address);
  void AtomicRead(uint32_t thread, uint64_t address);
  void AcquireFence(uint32_t thread, bool device_wide);

  [[gnu::always_inline]] Distance From(Stamp earlier, uint32_t thread) const {
    if (earlier.clock() >= block_start_ &&
        (earlier.thread() == thread || earlier.clock() < last_barrier_)) {
      return Distance::kOrdered;
    }
    if (!acquired_.empty() && IsAcquired(earlier, thread)) return Distance::kOrdered;
    if (earlier.clock() < block_start_) return Distance::kGrid;
    if (earlier.thread() / kWarpSize != thread / kWarpSize) return Distance::kBlock;
    const bool synced =
        !warp_syncs_.empty() && earlier.clock() < warp_syncs_[thread][earlier.thread() % kWarpSize];
    return synced ? Distance::kOrdered : Distance::kWarp;
  }

  // How many blocks had started before the one that made this access.
  uint64_t BlockOf(Stamp stamp) const;

 private:
  struct Release {
    uint32_t thread = 0;
    uint32_t block_start = 0;
    uint32_t last_barrier = 0;
    uint32_t clock = 0;
    bool device_wide = false;
  };

  // A thread has seen the first `count` releases at one location.
  struct Acquire {
    const std::vector<Release>* releases = nullptr;
    size_t count = 0;
    uint32_t thread = 0;
    uint32_t clock = 0;
    bool device_wide = false;
  };

  bool IsAcquired(Stamp earlier, uint32_t thread) const;

  uint32_t threads_;
  uint32_t clock_ = 0;
  uint32_t block_start_ = 0;
  uint32_t last_barrier_ = 0;
  std::vector<uint32_t> block_starts_;
  // For each thread, when it last synchronized with each lane of its warp. Empty until one does.
  std::vector<PerLane<uint32_t>> warp_syncs_;
  std::unordered_map<uint64_t, std::vector<Release>> released_;  // By address, in order.
  // These three are of the running block.
  std::unordered_map<uint32_t, Release> fences_;             // By thread.
  std::unordered_map<uint32_t, std::vector<Acquire>> seen_;  // By thread; they await a fence.
  std::vector<Acquire> acquired_;
};

}  // namespace kiln::sim

#endif  // KILN_CLIENT_SIM_EXEC_ORDERING_H_
