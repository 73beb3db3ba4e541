#ifndef KILN_CLIENT_SIM_EXEC_MEMORY_H_
#define KILN_CLIENT_SIM_EXEC_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/sim/types.h"

namespace kiln::sim {

// Bytes that know whether they have been written. Large storage costs only the pages it touches.
class Storage {
 public:
  static absl::StatusOr<Storage> Create(uint64_t bytes);
  Storage() = default;

  std::byte* data() const { return memory_.get(); }

  // These two are for an access that stays within 16 aligned bytes.
  bool IsWritten(uint64_t offset, int bytes) const {
    return (~written_[offset / 16] & Bits(offset, bytes)) == 0;
  }
  void SetWritten(uint64_t offset, int bytes) { written_[offset / 16] |= Bits(offset, bytes); }

  // The first run of bytes never written in [begin, end) starts here; `end` if there is none.
  uint64_t FindUnwritten(uint64_t begin, uint64_t end) const;
  void SetRange(uint64_t begin, uint64_t end, bool written);

 private:
  struct Release {
    void operator()(std::byte* memory) const;
    size_t mapped_bytes;  // 0 if it is from the heap.
  };

  static uint32_t Bits(uint64_t offset, int bytes) { return ((1U << bytes) - 1) << (offset % 16); }

  std::unique_ptr<std::byte, Release> memory_;
  uint16_t* written_ = nullptr;  // A bit for each byte, behind the data.
};

struct Allocation {
  enum class Kind : uint8_t { kBuffer, kGlobalVariable, kConstVariable, kFreed };

  uint64_t address = 0;
  uint64_t bytes = 0;
  Kind kind = Kind::kBuffer;
  Storage storage;
};

// A device's global memory. Allocations lie far apart, and no address is used twice.
class GlobalMemory {
 public:
  absl::StatusOr<uint64_t> Allocate(uint64_t bytes, Allocation::Kind kind);
  absl::Status Free(uint64_t address, Allocation::Kind kind);

  // The live allocation that holds the whole range, or null.
  Allocation* Find(uint64_t address, uint64_t bytes) {
    Allocation* allocation = Nearest(address);
    if (allocation == nullptr || allocation->kind == Allocation::Kind::kFreed) return nullptr;
    const uint64_t offset = address - allocation->address;
    return offset < allocation->bytes && bytes <= allocation->bytes - offset ? allocation : nullptr;
  }

  // Why Find gave null.
  std::string ExplainMiss(uint64_t address);

  absl::Status Write(uint64_t to, std::span<const std::byte> from);
  absl::Status Read(std::span<std::byte> to, uint64_t from);
  // Bytes that were never written stay so in the copy.
  absl::Status Copy(uint64_t to, uint64_t from, uint64_t bytes);
  absl::Status Clear(uint64_t address, uint64_t bytes);

 private:
  static constexpr int kAllocationShift = 38;

  struct Range {
    Storage* storage;
    uint64_t offset;

    std::byte* data() const { return storage->data() + offset; }
  };

  Allocation* Nearest(uint64_t address) {
    const uint64_t index = (address >> kAllocationShift) - 1;
    return index < allocations_.size() ? &allocations_[index] : nullptr;
  }
  absl::StatusOr<Range> Locate(const char* action, uint64_t address, uint64_t bytes);

  std::vector<Allocation> allocations_;
};

// Owns the .global and .const variables of one loaded module.
class ModuleVariables {
 public:
  explicit ModuleVariables(GlobalMemory& memory) : memory_(memory) {}
  ModuleVariables(const ModuleVariables&) = delete;
  ModuleVariables& operator=(const ModuleVariables&) = delete;
  ~ModuleVariables();

  // Returns the address. What the initializer leaves out is zero.
  absl::StatusOr<uint64_t> Add(uint64_t bytes, std::span<const std::byte> initializer,
                               bool constant);

 private:
  GlobalMemory& memory_;
  std::vector<std::pair<uint64_t, Allocation::Kind>> owned_;
};

// As in "0x1f00".
std::string HexAddress(uint64_t address);

}  // namespace kiln::sim

#endif  // KILN_CLIENT_SIM_EXEC_MEMORY_H_
