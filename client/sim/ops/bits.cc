// Logic, shifts and bit fields.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "client/sim/ops/ops.h"

namespace kiln::sim {
namespace {

uint64_t BitAnd(const Mode& /*mode*/, uint64_t a, uint64_t b) { return a & b; }
uint64_t BitOr(const Mode& /*mode*/, uint64_t a, uint64_t b) { return a | b; }
uint64_t BitXor(const Mode& /*mode*/, uint64_t a, uint64_t b) { return a ^ b; }
uint64_t BitNot(const Mode& /*mode*/, uint64_t a) { return ~a; }
uint64_t LogicalNot(const Mode& mode, uint64_t a) { return (a & mode.type.mask()) == 0 ? 1 : 0; }
uint64_t CountOnes(const Mode& mode, uint64_t a) { return std::popcount(a & mode.type.mask()); }

uint64_t CountLeadingZeros(const Mode& mode, uint64_t a) {
  return mode.type.bits - std::bit_width(a & mode.type.mask());
}

uint64_t LookUpLogic(const Mode& /*mode*/, uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
  uint64_t result = 0;
  for (int row = 0; row < 8; ++row) {
    if (((table >> row) & 1) == 0) continue;
    result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  }
  return result;
}

uint64_t ShiftLeft(const Mode& /*mode*/, uint64_t a, uint64_t b) {
  const auto amount = static_cast<uint32_t>(b);
  return amount < 64 ? a << amount : 0;
}

uint64_t ShiftRight(const Mode& mode, uint64_t a, uint64_t b) {
  const auto amount = static_cast<uint32_t>(b);
  const uint64_t value = mode.type.Extend(a);
  if (mode.type.is_signed()) return static_cast<int64_t>(value) >> std::min(amount, 63U);
  return amount < 64 ? value >> amount : 0;
}

enum FunnelVariant : uint8_t { kFunnelRight = 1, kFunnelClamp = 2 };

uint64_t FunnelShift(const Mode& mode, uint64_t low, uint64_t high, uint64_t c) {
  const uint64_t both = high << 32 | (low & LowBits(32));
  const uint32_t amount =
      (mode.variant & kFunnelClamp) != 0 ? std::min(static_cast<uint32_t>(c), 32U) : c & 31;
  return (mode.variant & kFunnelRight) != 0 ? both >> amount : (both << amount) >> 32;
}

uint64_t ReverseBits(const Mode& mode, uint64_t a) {
  uint64_t result = 0;
  for (int i = 0; i < mode.type.bits; ++i) result = result << 1 | ((a >> i) & 1);
  return result;
}

// The variant is 1 for .shiftamt.
uint64_t FindTopBit(const Mode& mode, uint64_t a) {
  if (mode.type.is_signed() && (a & mode.type.sign_bit()) != 0) a = ~a;
  const uint64_t width = std::bit_width(a & mode.type.mask());
  return mode.variant != 0 && width != 0 ? mode.type.bits - width : width - 1;
}

uint64_t ExtractField(const Mode& mode, uint64_t a, uint64_t b, uint64_t c) {
  const int length = static_cast<int>(c & 0xff);
  if (length == 0) return 0;
  const uint64_t field = ShiftRight(mode, a, b & 0xff) & LowBits(length);
  const bool negative = mode.type.is_signed() && ((field >> std::min(length - 1, 63)) & 1) != 0;
  return negative ? field | ~LowBits(length) : field;
}

uint64_t InsertField(const Mode& mode, uint64_t field, uint64_t into, uint64_t c, uint64_t d) {
  const uint64_t mask = ShiftLeft(mode, LowBits(static_cast<int>(d & 0xff)), c & 0xff);
  return (into & ~mask) | (ShiftLeft(mode, field, c & 0xff) & mask);
}

// The variant is 0 for the general form, or else 1 more than a row of the table.
uint64_t PermuteBytes(const Mode& mode, uint64_t a, uint64_t b, uint64_t c) {
  static constexpr uint16_t kSelectors[][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543},  // .f4e
      {0x5670, 0x6701, 0x7012, 0x0123},  // .b4e
      {0x0000, 0x1111, 0x2222, 0x3333},  // .rc8
      {0x3210, 0x3211, 0x3222, 0x3333},  // .ecl
      {0x0000, 0x1110, 0x2210, 0x3210},  // .ecr
      {0x1010, 0x3232, 0x1010, 0x3232},  // .rc16
  };
  const uint64_t selectors = mode.variant == 0 ? c : kSelectors[mode.variant - 1][c & 3];
  const uint64_t bytes = b << 32 | (a & LowBits(32));
  uint64_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint64_t selector = selectors >> (4 * i);
    const uint64_t byte = (bytes >> (8 * (selector & 7))) & 0xff;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * i);
  }
  return result;
}

void DecodeBitwise(Decoder& d, Handler handler, int sources,
                   absl::string_view types = ".pred.b16.b32.b64") {
  d.out.mode.type = d.TakeType(types);
  d.EmitUniform(handler, sources);
}

void DecodeShift(Decoder& d, Handler handler, absl::string_view types) {
  const Type type = d.out.mode.type = d.TakeType(types);
  d.Emit(handler, {type, type, kB32});
}

void DecodeBitCount(Decoder& d, Handler handler, absl::string_view types) {
  d.out.mode.type = d.TakeType(types);
  d.Emit(handler, {kB32, d.out.mode.type});
}

}  // namespace

void AddBitRules(Rules& rules) {
  RuleMap& map = rules.for_all;
  map["and"] = [](Decoder& d) { DecodeBitwise(d, Lanewise<BitAnd>, 2); };
  map["or"] = [](Decoder& d) { DecodeBitwise(d, Lanewise<BitOr>, 2); };
  map["xor"] = [](Decoder& d) { DecodeBitwise(d, Lanewise<BitXor>, 2); };
  map["not"] = [](Decoder& d) { DecodeBitwise(d, Lanewise<BitNot>, 1); };
  map["cnot"] = [](Decoder& d) { DecodeBitwise(d, Lanewise<LogicalNot>, 1, ".b16.b32.b64"); };
  map["lop3"] = [](Decoder& d) { DecodeBitwise(d, Lanewise<LookUpLogic>, 4, ".b32"); };
  map["brev"] = [](Decoder& d) { DecodeBitwise(d, Lanewise<ReverseBits>, 1, ".b32.b64"); };
  map["popc"] = [](Decoder& d) { DecodeBitCount(d, Lanewise<CountOnes>, ".b32.b64"); };
  map["clz"] = [](Decoder& d) { DecodeBitCount(d, Lanewise<CountLeadingZeros>, ".b32.b64"); };
  map["bfind"] = [](Decoder& d) {
    d.out.mode.variant = d.Take(".shiftamt") ? 1 : 0;
    DecodeBitCount(d, Lanewise<FindTopBit>, ".u32.u64.s32.s64");
  };
  map["shl"] = [](Decoder& d) { DecodeShift(d, Lanewise<ShiftLeft>, ".b16.b32.b64"); };
  map["shr"] = [](Decoder& d) {
    DecodeShift(d, Lanewise<ShiftRight>, ".b16.b32.b64.u16.u32.u64.s16.s32.s64");
  };
  map["shf"] = [](Decoder& d) {
    d.out.mode.variant = d.TakeOne({".l", ".r"}) * kFunnelRight;
    d.out.mode.variant |= d.TakeOne({".wrap", ".clamp"}) * kFunnelClamp;
    DecodeBitwise(d, Lanewise<FunnelShift>, 3, ".b32");
  };
  map["prmt"] = [](Decoder& d) {
    d.out.mode.variant =
        d.TakeAny({".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16"}).value_or(-1) + 1;
    DecodeBitwise(d, Lanewise<PermuteBytes>, 3, ".b32");
  };
  map["bfe"] = [](Decoder& d) {
    const Type type = d.out.mode.type = d.TakeType(".u32.u64.s32.s64");
    d.Emit(Lanewise<ExtractField>, {type, type, kB32, kB32});
  };
  map["bfi"] = [](Decoder& d) {
    const Type type = d.TakeType(".b32.b64");
    d.Emit(Lanewise<InsertField>, {type, type, type, kB32, kB32});
  };
}

}  // namespace kiln::sim
