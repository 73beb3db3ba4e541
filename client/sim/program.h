#ifndef KILN_CLIENT_SIM_PROGRAM_H_
#define KILN_CLIENT_SIM_PROGRAM_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/sim/types.h"

namespace kiln::sim {

class Warp;
struct Instruction;

// A position in a warp's register file, which holds 64 bits for each lane. Immediates, special
// registers and .param variables have slots too, so an instruction has one kind of operand.
// Constants have the negative ones. Bits above a register's width are garbage: readers drop them.
using Slot = int32_t;

enum FixedSlot : Slot {
  kZeroSlot,
  kSinkSlot,     // The operand `_`.
  kCarrySlot,    // CC.CF
  kScratchSlot,  // Between the steps of one PTX instruction.
  kTidSlot,      // This and the next three have x, y and z.
  kNtidSlot = kTidSlot + 3,
  kCtaidSlot = kNtidSlot + 3,
  kNctaidSlot = kCtaidSlot + 3,
  kLaneIdSlot = kNctaidSlot + 3,
  kWarpIdSlot,
  kLaneMaskEqSlot,
  kLaneMaskLtSlot,
  kLaneMaskLeSlot,
  kLaneMaskGtSlot,
  kLaneMaskGeSlot,
  kDynamicSharedSizeSlot,
  kFirstFreeSlot,
};

// What an instruction's modifiers say.
struct Mode {
  Type type;
  Type source;  // Where it differs from `type`.
  Rounding rounding = Rounding::kNearestEven;
  bool flush = false;     // .ftz
  bool saturate = false;  // .sat
  bool relu = false;
  uint8_t variant = 0;  // Its meaning is the handler's own.

  bool operator==(const Mode&) const = default;
};

// How an instruction reaches memory.
struct MemoryMode {
  Space space = Space::kGeneric;
  AccessKind kind = AccessKind::kRead;
  uint8_t elements = 1;
  uint8_t address_bits = 64;
  bool acquire = false;
  bool release = false;
  int64_t offset = 0;
};

// Executes an instruction for some lanes, at least one.
using Handler = void (*)(const Instruction&, Warp&, LaneMask);

enum class Flow : uint8_t {
  kNext,
  kBranch,  // To `target`.
  kCall,    // To `target`, with the return address in operand 0.
  kReturn,  // To the address in operand 0.
  kExit,
  kCollective,  // Waits for the lanes that operand 0 names, then runs once for all of them.
  kBarrier,     // Waits for the block at the barrier that operand 0 names.
};

// The Mode::variant of a barrier. A reduction has its result in operand 1 and its predicate in 2.
enum BarrierVariant : uint8_t {
  kBarrierCount = 1,
  kBarrierAll = 2,
  kBarrierAny = 4,
  kBarrierAligned = 8,
};

struct Instruction {
  Handler handler = nullptr;
  Flow flow = Flow::kNext;
  // False for the further steps of a PTX instruction, and for jumps that the layout adds.
  bool counted = true;
  bool guard_negated = false;
  Slot guard = kZeroSlot;  // kZeroSlot if it has none.
  Mode mode;
  uint32_t target = 0;
  uint32_t line = 0;
  MemoryMode memory;
  std::array<Slot, 16> operands = {};  // Unless a handler says otherwise, in PTX's order.
};

// A .shared or .local variable.
struct Variable {
  std::string name;
  uint32_t address = 0;  // Within its space.
  uint32_t bytes = 0;
  bool dynamic = false;  // The launch gives its size.
};

// Variable i of a space lies in the 2^kVariableShift bytes from (i + 1) << kVariableShift, so that
// an access past its end finds nothing.
inline constexpr int kVariableShift = 20;

// The generic address of a shared or local location is its own plus one of these.
inline constexpr uint64_t kSharedWindow = uint64_t{2} << 32;
inline constexpr uint64_t kLocalWindow = uint64_t{4} << 32;

// The race detector stores a position in the code in this many bits.
inline constexpr int kPcBits = 19;

// One kernel and the functions that it calls, decoded.
struct Program {
  std::string name;
  int target = 0;  // 90 for sm_90.
  std::vector<Instruction> code;
  uint32_t entry = 0;
  Slot slot_count = kFirstFreeSlot;
  std::vector<uint64_t> constants;  // For slots -1, -2, ...
  std::vector<Slot> parameters;
  std::vector<Variable> shared;
  std::vector<Variable> local;
  std::optional<uint64_t> max_threads;                    // .maxntid
  std::optional<std::array<uint32_t, 3>> required_block;  // .reqntid
};

}  // namespace kiln::sim

#endif  // KILN_CLIENT_SIM_PROGRAM_H_
