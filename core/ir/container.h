#ifndef KILN_CORE_IR_CONTAINER_H_
#define KILN_CORE_IR_CONTAINER_H_

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <tuple>
#include <vector>

#include "core/ir/statements.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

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
      const std::lock_guard lock(mutex_);
      const Id<T> id(size_.load(std::memory_order_relaxed));
      if (const auto [chunk, offset] = Locate(id); offset == 0) {
        chunks_.at(chunk).owners = std::make_unique<std::atomic<Owner>[]>(kFirstChunk << chunk);
        chunks_[chunk].rooms = std::make_unique_for_overwrite<Room[]>(kFirstChunk << chunk);
      }
      new (RoomOf(id)) T(std::move(statement));
      OwnerOf(id).store(owner, std::memory_order_relaxed);
      size_.store(id.index() + 1, std::memory_order_release);
      return id;
    }

    // Null unless `owner` owns it. Another owner's statement is never touched.
    T* Find(Owner owner, Id<T> id) const {
      const bool is_owned = id.index() < size_.load(std::memory_order_acquire) &&
                            OwnerOf(id).load(std::memory_order_relaxed) == owner;
      return is_owned ? StatementOf(id) : nullptr;
    }

    // Each Fusion frees all its statements before it lets go of the container.
    void Free(Id<T> id) {
      OwnerOf(id).store(kNobody, std::memory_order_relaxed);
      std::destroy_at(StatementOf(id));
#ifdef __SANITIZE_ADDRESS__
      __asan_poison_memory_region(RoomOf(id), sizeof(Room));
#endif
    }

    std::vector<Id<T>> Live() const {
      std::vector<Id<T>> live;
      for (uint32_t i = 0, size = size_.load(std::memory_order_acquire); i < size; ++i) {
        if (OwnerOf(Id<T>(i)).load(std::memory_order_relaxed) != kNobody) live.emplace_back(i);
      }
      return live;
    }

   private:
    struct alignas(T) Room {
      std::byte bytes[sizeof(T)];
    };

    // Statements lie side by side, so a walk through a large program reads memory in order.
    struct Chunk {
      std::unique_ptr<std::atomic<Owner>[]> owners;
      std::unique_ptr<Room[]> rooms;
    };

    // Each chunk is twice the size of the one before.
    static constexpr size_t kFirstChunk = 64;

    static std::pair<size_t, size_t> Locate(Id<T> id) {
      const size_t chunk = std::bit_width(id.index() / kFirstChunk + 1) - 1;
      return {chunk, id.index() + kFirstChunk - (kFirstChunk << chunk)};
    }

    std::atomic<Owner>& OwnerOf(Id<T> id) const {
      const auto [chunk, offset] = Locate(id);
      return chunks_[chunk].owners[offset];
    }
    Room* RoomOf(Id<T> id) const {
      const auto [chunk, offset] = Locate(id);
      return &chunks_[chunk].rooms[offset];
    }
    T* StatementOf(Id<T> id) const { return std::launder(reinterpret_cast<T*>(RoomOf(id))); }

    std::mutex mutex_;
    std::atomic<uint32_t> size_ = 0;
    std::array<Chunk, 25> chunks_;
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
