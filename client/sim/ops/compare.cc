// Comparison and selection.

#include <cstdint>

#include "client/sim/ops/float_format.h"
#include "client/sim/ops/ops.h"

namespace kiln::sim {
namespace {

constexpr absl::string_view kComparableTypes =
    ".b16.b32.b64.u16.u32.u64.s16.s32.s64.f16.f16x2.bf16.bf16x2.f32.f64";

// A comparison's variant is the set of these for which it is true.
enum Relation : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

inline uint64_t CompareIntegers(const Mode& mode, uint64_t a, uint64_t b) {
  const int position = 1 + static_cast<int>(mode.type.IntegerLess(b, a)) -
                       static_cast<int>(mode.type.IntegerLess(a, b));
  return (mode.variant >> position) & 1;
}

inline uint64_t CompareFloats(const Mode& mode, uint64_t a, uint64_t b) {
  const double x = ReadFloat(mode, a);
  const double y = ReadFloat(mode, b);
  const int relation = (x < y ? kLess : 0) | (x == y ? kEqual : 0) | (x > y ? kGreater : 0);
  return (mode.variant & (relation == 0 ? kUnordered : relation)) != 0 ? 1 : 0;
}

// The whole form of setp and set. Its operands are two results, the three sources, and a truth
// table whose bit (2 * comparison + third source) is the answer.
struct Answers {
  bool first;
  bool second;  // For the upper elements of a packed type, or else for the opposite comparison.
};

Answers CompareAndCombine(const Instruction& instruction, const Warp& warp, int lane) {
  const Mode& mode = instruction.mode;
  const auto operand = [&](int index) { return warp[instruction.operands[index]][lane]; };
  const uint64_t a = operand(2);
  const uint64_t b = operand(3);
  const uint64_t first =
      mode.type.is_float() ? CompareFloats(mode, a, b) : CompareIntegers(mode, a, b);
  const uint64_t second = mode.type.count == 2 ? CompareFloats(mode, a >> 16, b >> 16) : first ^ 1;
  const uint64_t table = operand(5) >> (operand(4) & 1);
  return {((table >> (2 * first)) & 1) != 0, ((table >> (2 * second)) & 1) != 0};
}

void SetPredicates(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  for (int lane : Lanes(lanes)) {
    const Answers answers = CompareAndCombine(instruction, warp, lane);
    warp[instruction.operands[0]][lane] = answers.first ? 1 : 0;
    warp[instruction.operands[1]][lane] = answers.second ? 1 : 0;
  }
}

// Operand 1 is the bits of "true".
void SetValue(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const bool packed = instruction.mode.type.count == 2;
  for (int lane : Lanes(lanes)) {
    const Answers answers = CompareAndCombine(instruction, warp, lane);
    const uint64_t truth = warp[instruction.operands[1]][lane];
    const uint64_t first = answers.first ? truth : 0;
    warp[instruction.operands[0]][lane] =
        packed ? (first & 0xffff) | (answers.second ? truth << 16 : 0) : first;
  }
}

uint64_t SelectByPredicate(const Mode& /*mode*/, uint64_t a, uint64_t b, uint64_t predicate) {
  return (predicate & 1) != 0 ? a : b;
}

// The variant of testp is a set of these.
enum FloatClass : uint8_t {
  kIsZero = 1,
  kIsSubnormal = 2,
  kIsNormal = 4,
  kIsInfinite = 8,
  kIsNan = 16
};

uint64_t TestClass(const Mode& mode, uint64_t a) {
  const uint64_t magnitude = a & LowBits(mode.type.bits - 1);
  const uint64_t infinity = InfinityBits(mode.type);
  FloatClass found = kIsNormal;
  if (magnitude >= infinity) found = magnitude == infinity ? kIsInfinite : kIsNan;
  if ((magnitude & infinity) == 0) found = magnitude == 0 ? kIsZero : kIsSubnormal;
  return (mode.variant & found) != 0 ? 1 : 0;
}

void TakeComparison(Decoder& d) {
  Mode& mode = d.out.mode;
  mode.type = d.TakeType(kComparableTypes);
  if (mode.type.is_float()) {
    mode.flush = mode.type.kind == Type::Kind::kFloat && mode.type != kF64 && d.Take(".ftz");
    mode.variant = 1 + d.TakeOne({".lt", ".eq", ".le", ".gt", ".ne", ".ge", ".num", ".nan", ".ltu",
                                  ".equ", ".leu", ".gtu", ".neu", ".geu"});
  } else if (mode.type.kind == Type::Kind::kBits) {
    mode.variant = d.TakeOne({".eq", ".ne"}) == 0 ? kEqual : kLess | kGreater;
  } else {
    const std::optional<int> alias = mode.type.is_signed()
                                         ? std::nullopt
                                         : d.TakeAny({".lo", ".eq", ".ls", ".hi", ".ne", ".hs"});
    mode.variant = 1 + (alias ? *alias : d.TakeOne({".lt", ".eq", ".le", ".gt", ".ne", ".ge"}));
  }
}

// Fills in the operands from 2 on. Returns whether there is a third source.
bool TakeComparands(Decoder& d) {
  constexpr uint64_t kTruthTables[] = {0b1000, 0b1110, 0b0110, 0b1100};
  const std::optional<int> combiner = d.TakeAny({".and", ".or", ".xor"});
  d.ExpectOperands(combiner ? 4 : 3);
  d.out.operands[2] = d.Source(d.operand(1), d.out.mode.type);
  d.out.operands[3] = d.Source(d.operand(2), d.out.mode.type);
  if (combiner) d.out.operands[4] = d.Source(d.operand(3), kPred);
  d.out.operands[5] = d.Constant(kTruthTables[combiner.value_or(3)]);
  return combiner.has_value();
}

void DecodeSetp(Decoder& d) {
  TakeComparison(d);
  const bool combines = TakeComparands(d);
  d.DestinationAndPredicate(d.operand(0), kPred, 0);
  auto& operands = d.out.operands;
  if (combines || operands[1] != kSinkSlot) return d.Emit(SetPredicates);
  operands = {operands[0], operands[2], operands[3]};
  d.Emit(d.out.mode.type.is_float() ? Lanewise<CompareFloats> : Lanewise<CompareIntegers>);
}

void DecodeSet(Decoder& d) {
  const Type result = d.TakeType(".u16.u32.s16.s32.f16.f16x2.bf16.bf16x2.f32");
  TakeComparison(d);
  TakeComparands(d);
  d.out.operands[0] = d.Destination(d.operand(0), result);
  d.out.operands[1] = d.Constant(result.is_float() ? OneBits(result) : result.mask());
  d.Emit(SetValue);
}

void DecodeTestp(Decoder& d) {
  constexpr uint8_t kFinite = kIsZero | kIsSubnormal | kIsNormal;
  // PTX counts zeros as normal.
  constexpr uint8_t kClasses[] = {kFinite, kIsInfinite,         kFinite | kIsInfinite,
                                  kIsNan,  kIsNormal | kIsZero, kIsSubnormal};
  d.out.mode.variant = kClasses[d.TakeOne(
      {".finite", ".infinite", ".number", ".notanumber", ".normal", ".subnormal"})];
  d.out.mode.type = d.TakeType(".f32.f64");
  d.Emit(Lanewise<TestClass>, {kPred, d.out.mode.type});
}

}  // namespace

void AddCompareRules(Rules& rules) {
  rules.for_all["setp"] = DecodeSetp;
  rules.for_all["set"] = DecodeSet;
  rules.for_all["testp"] = DecodeTestp;
  rules.for_all["selp"] = [](Decoder& d) {
    const Type type = d.TakeType(".b16.b32.b64.u16.u32.u64.s16.s32.s64.f32.f64");
    d.Emit(Lanewise<SelectByPredicate>, {type, type, type, kPred});
  };
}

}  // namespace kiln::sim
