#ifndef KILN_CORE_IR_CONTAINER_H_
#define KILN_CORE_IR_CONTAINER_H_

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "core/ir/statements.h"

namespace kiln::core {

// Pure storage: it owns statements and keeps their insertion order. Several Fusions can share one,
// from several threads. Storage never moves, so reads take no lock.
//
// Only a Fusion can put anything in, take anything out, or see a statement.
class IrContainer {
 public:
  // The ids of the live statements of one kind, whoever owns them, in insertion order.
  template <typename T>
  std::vector<Id<T>> Live() const {
    return std::get<Store<T>>(stores_).Live();
  }

  // How many Fusions use this container.
  size_t fusion_count() const { return fusion_count_.load(); }

 private:
  friend class Fusion;

  // Stands for one Fusion's contents, and follows them through a move or a swap.
  using Owner = uint32_t;
  static constexpr Owner kNobody = 0;

  template <typename T>
  class Store {
   public:
    Store() = default;
    Store(const Store&) = delete;
    Store& operator=(const Store&) = delete;

    Id<T> Add(Owner owner, T statement) {
      auto stored = std::make_unique<T>(std::move(statement));
      const std::lock_guard lock(mutex_);
      const uint32_t index = size_.load(std::memory_order_relaxed);
      const auto [chunk, offset] = Locate(index);
      if (offset == 0) chunks_.at(chunk) = std::make_unique<Slot[]>(kFirstChunk << chunk);
      chunks_[chunk][offset].statement = std::move(stored);
      chunks_[chunk][offset].owner.store(owner, std::memory_order_relaxed);
      size_.store(index + 1, std::memory_order_release);
      return Id<T>(index);
    }

    // Null unless `owner` owns it. Another owner's statement is never touched.
    T* Find(Owner owner, Id<T> id) const {
      if (id.index() >= size_.load(std::memory_order_acquire)) return nullptr;
      const Slot& slot = At(id.index());
      return slot.owner.load(std::memory_order_relaxed) == owner ? slot.statement.get() : nullptr;
    }

    void Free(Id<T> id) {
      Slot& slot = At(id.index());
      slot.owner.store(kNobody, std::memory_order_relaxed);
      slot.statement.reset();
    }

    std::vector<Id<T>> Live() const {
      std::vector<Id<T>> live;
      for (uint32_t i = 0, size = size_.load(std::memory_order_acquire); i < size; ++i) {
        if (At(i).owner.load(std::memory_order_relaxed) != kNobody) live.emplace_back(i);
      }
      return live;
    }

   private:
    struct Slot {
      std::atomic<Owner> owner = kNobody;
      std::unique_ptr<T> statement;
    };

    // Each chunk is twice the size of the one before.
    static constexpr size_t kFirstChunk = 64;

    static std::pair<size_t, size_t> Locate(size_t index) {
      const size_t chunk = std::bit_width(index / kFirstChunk + 1) - 1;
      return {chunk, index + kFirstChunk - (kFirstChunk << chunk)};
    }

    Slot& At(size_t index) const {
      const auto [chunk, offset] = Locate(index);
      return chunks_[chunk][offset];
    }

    std::mutex mutex_;
    std::atomic<uint32_t> size_ = 0;
    std::array<std::unique_ptr<Slot[]>, 25> chunks_;
  };

  template <typename T>
  Store<T>& store() {
    return std::get<Store<T>>(stores_);
  }

  Owner Join() {
    ++fusion_count_;
    return ++last_owner_;
  }
  void Leave() { --fusion_count_; }

  std::tuple<Store<Value>, Store<Expr>, Store<Block>, Store<Body>> stores_;
  std::atomic<Owner> last_owner_ = kNobody;
  std::atomic<size_t> fusion_count_ = 0;
};

}  // namespace kiln::core

#endif  // KILN_CORE_IR_CONTAINER_H_
