#include "client/sim/exec/launch_memory.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/support/status_macros.h"

namespace kiln::sim {
namespace {

constexpr uint32_t kBanks = 32;
constexpr uint32_t kBankBytes = 4;

const char* KindName(AccessKind kind) {
  if (IsAtomic(kind)) return Writes(kind) ? "atomic write" : "atomic read";
  if (kind == AccessKind::kNonCoherentRead) return "ld.global.nc read";
  return Writes(kind) ? "write" : "read";
}

const char* SpaceName(Space space) {
  constexpr const char* kNames[] = {"generic", "global", "shared", "local", "const"};
  return kNames[static_cast<int>(space)];
}

// A set of at most one number for each lane, which is quick when they come in rising order.
class LaneSet {
 public:
  bool Insert(uint64_t value) {
    if (size_ > 0 && value <= greatest_) {
      for (int i = size_; i-- > 0;) {
        if (values_[i] == value) return false;
      }
    }
    greatest_ = std::max(greatest_, value);
    values_[size_++] = value;
    return true;
  }

 private:
  PerLane<uint64_t> values_;
  uint64_t greatest_ = 0;
  int size_ = 0;
};

}  // namespace

LaunchMemory::Frame::Frame(std::vector<Variable> declared, uint32_t dynamic_bytes)
    : variables(std::move(declared)) {
  for (Variable& variable : variables) {
    if (variable.dynamic) variable.bytes = dynamic_bytes;
    offsets.push_back(bytes + variable.address % 16);  // An aligned access stays aligned.
    bytes = (offsets.back() + variable.bytes + 15) / 16 * 16;
  }
}

inline int64_t LaunchMemory::Frame::Find(uint64_t address, uint32_t size) const {
  const uint64_t index = (address >> kVariableShift) - 1;
  if (index >= variables.size()) return -1;
  const Variable& variable = variables[index];
  if (address < variable.address || address + size > variable.address + variable.bytes) return -1;
  return static_cast<int64_t>(offsets[index] + address - variable.address);
}

std::string LaunchMemory::Frame::ExplainMiss(uint64_t address) const {
  const uint64_t index = ((address + (1 << (kVariableShift - 2))) >> kVariableShift) - 1;
  if (index >= variables.size()) return "out of bounds: no variable is near";
  const Variable& variable = variables[index];
  return absl::StrCat("out of bounds: offset ", static_cast<int64_t>(address - variable.address),
                      " in ", variable.name, ", of ", variable.bytes, " bytes");
}

LaunchMemory::LaunchMemory(const Program& program, const LaunchShape& shape, GlobalMemory& global,
                           LaunchStats& stats)
    : program_(program),
      shape_(shape),
      threads_(shape.block[0] * shape.block[1] * shape.block[2]),
      global_(global),
      stats_(stats),
      shared_(program.shared, shape.dynamic_shared_bytes),
      local_(program.local, 0),
      ordering_(threads_) {}

absl::Status LaunchMemory::Allocate() {
  KILN_ASSIGN_OR_RETURN(shared_.storage, Storage::Create(shared_.bytes));
  KILN_ASSIGN_OR_RETURN(local_.storage, Storage::Create(local_.bytes * threads_));
  return absl::OkStatus();
}

void LaunchMemory::StartBlock() {
  ordering_.StartBlock();
  shared_shadow_.Reset();
  shared_.storage.SetRange(0, shared_.bytes, false);
  if (std::exchange(local_used_, false)) local_.storage.SetRange(0, local_.bytes * threads_, false);
}

inline LaunchMemory::Place LaunchMemory::Locate(const Request& request, Space space,
                                                uint64_t address, uint32_t thread) {
  if (space == Space::kShared) {
    const int64_t offset = shared_.Find(address, request.bytes);
    return offset < 0 ? Place{} : Place{&shared_.storage, static_cast<uint64_t>(offset)};
  }
  if (space == Space::kLocal) {
    local_used_ = true;
    const int64_t offset = local_.Find(address, request.bytes);
    return offset < 0 ? Place{} : Place{&local_.storage, thread * local_.bytes + offset};
  }
  Allocation* allocation = global_.Find(address, request.bytes);
  if (allocation == nullptr) return {};
  const bool constant = allocation->kind == Allocation::Kind::kConstVariable;
  const bool allowed = constant ? request.space != Space::kGlobal && !Writes(request.kind)
                                : request.space != Space::kConst;
  return allowed ? Place{&allocation->storage, address - allocation->address} : Place{};
}

std::string LaunchMemory::ExplainMiss(const Request& request, Space space, uint64_t address) {
  if (space == Space::kShared) return shared_.ExplainMiss(address);
  if (space == Space::kLocal) return local_.ExplainMiss(address);
  if (global_.Find(address, request.bytes) != nullptr) return "the address is in another space";
  return global_.ExplainMiss(address);
}

std::string LaunchMemory::ExplainConflict(Stamp earlier, Stamp later) const {
  const bool non_coherent = earlier.kind() == AccessKind::kNonCoherentRead ||
                            later.kind() == AccessKind::kNonCoherentRead;
  return absl::StrCat(
      non_coherent ? "one launch writes what it takes as read-only: see" : "race with", " the ",
      KindName(earlier.kind()), " by block ", Coordinates(ordering_.BlockOf(earlier), shape_.grid),
      ", thread ", Coordinates(earlier.thread, shape_.block), " at PTX line ",
      program_.code[earlier.pc].line);
}

bool LaunchMemory::Resolve(const Instruction& instruction, Warp& warp, Request& request) {
  const uint32_t bytes = request.bytes;
  Stamp stamp = {.clock = ordering_.now(),
                 .kind_bits = static_cast<uint32_t>(request.kind),
                 .pc = static_cast<uint32_t>(&instruction - warp.code)};
  LaneMask global_lanes = 0;
  LaneMask shared_lanes = 0;
  for (int lane : Lanes(request.lanes)) {
    uint64_t address = request.addresses[lane];
    Space space = request.space;
    if (space == Space::kGeneric) {
      space = SpaceOf(address);
      if (space != Space::kGlobal) address &= LowBits(32);
    }
    const auto fail = [&](absl::string_view why) {
      warp.Fail(instruction, lane, Describe(request, space, address, why));
      return false;
    };

    const uint32_t thread = warp.first_thread + lane;
    if ((address & (bytes - 1)) != 0) return fail("misaligned");
    const auto [storage, offset] = Locate(request, space, address, thread);
    if (storage == nullptr) return fail(ExplainMiss(request, space, address));

    stamp.thread = thread;
    const Stamp* conflict = nullptr;
    if (space == Space::kGlobal) {
      global_lanes |= LaneBit(lane);
      conflict = global_shadow_.Record(address, bytes, stamp);
    } else if (space == Space::kShared) {
      shared_lanes |= LaneBit(lane);
      request.addresses[lane] = kSharedWindow + address;
      conflict = shared_shadow_.Record(offset, bytes, stamp);
    } else if (space == Space::kLocal) {
      request.addresses[lane] = kLocalWindow + address;
    }
    if (conflict != nullptr) return fail(ExplainConflict(*conflict, stamp));

    if (!request.reads) {
      storage->SetWritten(offset, static_cast<int>(bytes));
    } else if (!storage->IsWritten(offset, static_cast<int>(bytes))) {
      return fail("uninitialized");
    }
    request.data[lane] = storage->data() + offset;
  }
  if (global_lanes != 0) CountGlobal(request, global_lanes);
  if (shared_lanes != 0) CountShared(request, shared_lanes);
  return true;
}

std::string LaunchMemory::Describe(const Request& request, Space space, uint64_t address,
                                   absl::string_view fault) {
  return absl::StrCat(KindName(request.kind), " of ", request.bytes, " bytes at ", SpaceName(space),
                      " address ", HexAddress(address), ": ", fault);
}

void LaunchMemory::CountGlobal(const Request& request, LaneMask lanes) {
  const bool writes = Writes(request.kind);
  const uint64_t directions = request.reads && writes ? 2 : 1;
  const uint64_t accesses = directions * std::popcount(lanes);
  stats_.accesses += accesses;
  stats_.access_bytes += accesses * request.bytes;
  LaneSet sectors;
  for (int lane : Lanes(lanes)) {
    const uint64_t address = request.addresses[lane];
    if (!sectors.Insert(address / kSectorBytes)) continue;
    stats_.request_sectors += directions;
    if (request.reads && global_shadow_.TouchSector(address, false)) ++stats_.unique_sectors;
    if (writes && global_shadow_.TouchSector(address, true)) ++stats_.unique_sectors;
  }
}

// A pass serves 128 bytes, so wide accesses go by half or quarter warps. Within such a group, a
// bank takes one pass for each distinct word.
void LaunchMemory::CountShared(const Request& request, LaneMask lanes) {
  const uint32_t unit = std::max(request.bytes, kBankBytes);
  const int unit_shift = std::countr_zero(unit);
  const int group_size = static_cast<int>((kBanks * kBankBytes) >> unit_shift);
  for (int first = 0; first < kWarpSize; first += group_size) {
    LaneSet units;
    std::array<uint8_t, kBanks> passes = {};
    uint8_t most = 1;
    for (int lane : Lanes(lanes & (LowBits(group_size) << first))) {
      const uint64_t index = request.addresses[lane] >> unit_shift;
      if (units.Insert(index)) most = std::max(most, ++passes[index & (group_size - 1)]);
    }
    stats_.shared_conflicts += most - 1;
  }
}

}  // namespace kiln::sim
