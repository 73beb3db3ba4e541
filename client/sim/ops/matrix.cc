// The tensor cores' instructions: mma and ldmatrix. In their fragment layouts, each four lanes are
// a group that shares a row or a column, and each lane of it has one 32-bit word of every 16 bytes.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "client/sim/exec/launch_memory.h"
#include "client/sim/ops/float_format.h"
#include "client/sim/ops/ops.h"

namespace kiln::sim {
namespace {

constexpr int kMmaRows = 16;
constexpr int kMmaColumns = 8;
constexpr int kMmaMostSteps = 16;
constexpr int kGroupLanes = 4;

// Where the registers of each fragment start among an mma's operands.
enum MmaOperand : uint8_t { kMmaD = 0, kMmaA = 4, kMmaB = 8, kMmaC = 10 };

enum class Factor : uint8_t { kF16, kBf16, kTf32 };

bool HasWholeWarp(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  if (lanes == ~LaneMask{0}) return true;
  warp.Fail(instruction, std::countr_zero(lanes), "all 32 lanes must run this together");
  return false;
}

const float* F16Table() {
  static const auto* const table = [] {
    auto* values = new std::vector<float>(1 << 16);
    for (size_t bits = 0; bits < values->size(); ++bits) {
      (*values)[bits] = static_cast<float>(DecodeF16(bits));
    }
    return values;
  }();
  return table->data();
}

float AsSingle(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }

// The variant is how many registers a lane has of B. The products are exact, barring overflow and
// underflow. PTX leaves the order and the rounding of their sum open.
template <Factor Kind>
void MultiplyFragments(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  if (!HasWholeWarp(instruction, warp, lanes)) return;
  constexpr int kPerWord = Kind == Factor::kTf32 ? 1 : 2;
  const float* f16 = Kind == Factor::kF16 ? F16Table() : nullptr;
  const auto element = [f16](uint64_t word, int i) {
    if (Kind == Factor::kTf32) return AsSingle(word & ~LowBits(13));
    const uint64_t half = (word >> (16 * i)) & 0xffff;
    return Kind == Factor::kF16 ? f16[half] : AsSingle(half << 16);
  };

  float a[kMmaRows][kMmaMostSteps];
  float b[kMmaMostSteps][kMmaColumns];
  const int parts = instruction.mode.variant;
  for (int part = 0; part < parts; ++part) {
    const Register& upper = warp[instruction.operands[kMmaA + 2 * part]];
    const Register& lower = warp[instruction.operands[kMmaA + 2 * part + 1]];
    const Register& right = warp[instruction.operands[kMmaB + part]];
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int group = lane / kGroupLanes;
      for (int i = 0; i < kPerWord; ++i) {
        const int k = (part * kGroupLanes + lane % kGroupLanes) * kPerWord + i;
        a[group][k] = element(upper[lane], i);
        a[group + 8][k] = element(lower[lane], i);
        b[k][group] = element(right[lane], i);
      }
    }
  }

  float sums[kMmaRows][kMmaColumns] = {};
  for (int k = 0; k < parts * kGroupLanes * kPerWord; ++k) {
    for (int row = 0; row < kMmaRows; ++row) {
#pragma GCC unroll 8
      for (int column = 0; column < kMmaColumns; ++column) {
        sums[row][column] += a[row][k] * b[k][column];
      }
    }
  }

  // D may name C's registers in another order.
  std::array<Register, 4> results;
  for (int i = 0; i < 4; ++i) {
    const Register& addend = warp[instruction.operands[kMmaC + i]];
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const float sum = AsSingle(addend[lane]) +
                        sums[lane / kGroupLanes + i / 2 * 8][lane % kGroupLanes * 2 + i % 2];
      results[i][lane] = std::isnan(sum) ? CanonicalNan(kF32) : std::bit_cast<uint32_t>(sum);
    }
  }
  for (int i = 0; i < 4; ++i) warp[instruction.operands[kMmaD + i]] = results[i];
}

// Operand 0 is the address, and the results follow. Lanes 8i to 8i + 7 point to the rows of matrix
// i. The variant is 1 for .trans.
void LoadMatrices(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  if (!HasWholeWarp(instruction, warp, lanes)) return;
  const int count = instruction.memory.elements;
  Request request;
  request.Aim(instruction.memory, warp[instruction.operands[0]]);
  request.reads = true;
  request.bytes = 16;
  request.lanes = LowBits(8 * count);
  if (!warp.memory->Resolve(instruction, warp, request)) return;
  for (int lane : Lanes(request.lanes)) {
    if (LaunchMemory::SpaceOf(request.addresses[lane]) == Space::kShared) continue;
    return warp.Fail(instruction, lane, "ldmatrix reads only shared memory");
  }
  for (int matrix = 0; matrix < count; ++matrix) {
    uint16_t rows[8][8];
    for (int row = 0; row < 8; ++row) std::memcpy(rows[row], request.data[8 * matrix + row], 16);
    Register& result = warp[instruction.operands[1 + matrix]];
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int group = lane / kGroupLanes;
      const int first = lane % kGroupLanes * 2;
      result[lane] = instruction.mode.variant != 0
                         ? rows[first][group] | uint32_t{rows[first + 1][group]} << 16
                         : rows[group][first] | uint32_t{rows[group][first + 1]} << 16;
    }
  }
}

void DecodeMma(Decoder& d) {
  constexpr Handler kHandlers[] = {MultiplyFragments<Factor::kF16>,
                                   MultiplyFragments<Factor::kBf16>,
                                   MultiplyFragments<Factor::kTf32>};
  for (const char* modifier : {".sync", ".aligned", ".row", ".col"}) d.TakeOne({modifier});
  const int steps = 8 << d.TakeOne({".m16n8k8", ".m16n8k16"});
  d.TakeType(".f32");
  const int factor = d.TakeOne({".f16", ".bf16", ".tf32"});
  d.Require(d.TakeOne({".f16", ".bf16", ".tf32"}) == factor, "the factors' types differ");
  d.TakeType(".f32");
  const size_t parts = steps / (static_cast<Factor>(factor) == Factor::kTf32 ? 4 : 8);
  if (parts > 2) return d.Require(false, ".tf32 needs .m16n8k8");
  d.out.mode.variant = parts;

  d.ExpectOperands(4);
  const auto take = [&](size_t operand, int position, size_t count, Type type) {
    for (const Operand& word : d.Elements(d.operand(operand), count)) {
      d.out.operands[position++] = operand == 0 ? d.Destination(word, type) : d.Source(word, type);
    }
  };
  take(0, kMmaD, 4, kF32);
  take(1, kMmaA, 2 * parts, kB32);
  take(2, kMmaB, parts, kB32);
  take(3, kMmaC, 4, kF32);
  d.Emit(kHandlers[factor]);
}

void DecodeLoadMatrices(Decoder& d) {
  for (const char* modifier : {".sync", ".aligned", ".m8n8", ".b16"}) d.TakeOne({modifier});
  d.out.memory.elements = 1 << d.TakeOne({".x1", ".x2", ".x4"});
  d.out.mode.variant = d.Take(".trans") ? 1 : 0;
  if (d.TakeAny({".shared", ".shared::cta"})) d.out.memory.space = Space::kShared;
  d.ExpectOperands(2);
  d.out.operands[0] = d.Address(d.operand(1));
  int position = 1;
  for (const Operand& word : d.Elements(d.operand(0), d.out.memory.elements)) {
    d.out.operands[position++] = d.Destination(word, kB32);
  }
  d.Emit(LoadMatrices);
}

}  // namespace

void AddMatrixRules(Rules& rules) {
  rules.for_all["mma"] = DecodeMma;
  rules.for_all["ldmatrix"] = DecodeLoadMatrices;
}

}  // namespace kiln::sim
