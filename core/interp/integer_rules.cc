// Each rule speaks of the result in unbounded integers. InferArithmetic then lets it wrap.

#include "core/interp/integer_rules.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace kiln::core {
namespace {

ValueFacts IntegerFacts(absl::int128 value) {
  return {.range = Interval::Exactly(value),
          .multiple_of = absl::Int128Low64(value < 0 ? -value : value)};
}

// Arithmetic on `?` gives `?`, and Tighten drops a fact that has one.
Extent FiniteExtent(absl::int128 value) {
  return Interval::Of(Dtype::kI64).Contains(value) ? Extent(static_cast<int64_t>(value)) + 0
                                                   : Extent::Unknown();
}
Extent ExactOrUnknown(const ValueFacts& facts) {
  return ExactExtent(facts).value_or(Extent::Unknown());
}
Extent Greatest(const ValueFacts& facts) {
  if (facts.below) return *facts.below - 1;
  return facts.equals.value_or(FiniteExtent(facts.range.high));
}
Extent Least(const ValueFacts& facts) {
  return facts.equals.value_or(FiniteExtent(facts.range.low));
}

// Adds the symbolic facts, of which `most` is inclusive.
ValueFacts WithExtents(ValueFacts facts, const Extent& exact, const Extent& most) {
  facts.equals = exact;
  if (most != exact) facts.below = most + 1;
  return facts;
}

ValueFacts SumFacts(const ValueFacts& a, const ValueFacts& b) {
  return WithExtents({a.range + b.range, std::gcd(a.multiple_of, b.multiple_of)},
                     ExactOrUnknown(a) + ExactOrUnknown(b), Greatest(a) + Greatest(b));
}

ValueFacts DifferenceFacts(const FactDomain& domain, const ValueFacts& a, const ValueFacts& b) {
  Interval range = a.range - b.range;
  range.low = std::clamp(domain.Range(Least(a) - Greatest(b)).low, range.low, range.high);
  return WithExtents({range, std::gcd(a.multiple_of, b.multiple_of)},
                     ExactOrUnknown(a) - ExactOrUnknown(b), Greatest(a) - Least(b));
}

ValueFacts ProductFacts(const ValueFacts& a, const ValueFacts& b) {
  uint64_t multiple = 0;
  if (__builtin_mul_overflow(a.multiple_of, b.multiple_of, &multiple)) {
    multiple = std::max(a.multiple_of, b.multiple_of);
  }
  const bool grows = a.range.low >= 0 && b.range.low >= 0;
  return WithExtents({a.range * b.range, multiple}, ExactOrUnknown(a) * ExactOrUnknown(b),
                     grows ? Greatest(a) * Greatest(b) : Extent::Unknown());
}

// Between 0 and `a`, which is not negative.
ValueFacts NoMoreThan(const ValueFacts& a) {
  return {.range = {0, a.range.high}, .below = SymbolicBound(a)};
}

bool Divides(const ValueFacts& divisor, const ValueFacts& a) {
  return divisor.range.is_single() && a.multiple_of % divisor.range.low == 0;
}

// For a positive `b`.
ValueFacts QuotientFacts(const ValueFacts& a, const ValueFacts& b, bool floors) {
  ValueFacts facts{FloorDiv(a.range, b.range)};
  if (Divides(b, a)) {
    facts.multiple_of = absl::Int128Low64(a.multiple_of / b.range.low);
  } else if (!floors && a.range.low < 0) {
    if (a.range.high < 0) facts.range.high += 1;
    return facts;
  }
  const Extent divisor = ExactOrUnknown(b);
  if (!divisor.is_known() && a.range.low >= 0) facts.below = SymbolicBound(a);
  if (!divisor.is_known()) return facts;
  return WithExtents(facts, FloorDiv(ExactOrUnknown(a), divisor), FloorDiv(Greatest(a), divisor));
}

// For a positive `b`.
ValueFacts RemainderFacts(const ValueFacts& a, const ValueFacts& b, bool floors) {
  if (a.range.Within({0, b.range.low - 1})) return a;
  if (Divides(b, a)) return IntegerFacts(0);
  ValueFacts facts{.range = Mod(a.range, b.range),
                   .multiple_of = std::gcd(a.multiple_of, b.multiple_of),
                   .below = Greatest(b)};
  if (floors || a.range.low >= 0) {
    facts.equals = Mod(ExactOrUnknown(a), ExactOrUnknown(b));
  } else {
    facts.range.low = std::max(a.range.low, 1 - b.range.high);
  }
  return facts;
}

ValueFacts ExtremeFacts(const FactDomain& domain, Op op, const ValueFacts& a, const ValueFacts& b) {
  const Comparison wins = op == Op::kMin ? Comparison::kLe : Comparison::kGe;
  if (domain.Decide(a, wins, b) == true) return a;
  if (domain.Decide(b, wins, a) == true) return b;
  return domain.Assume(domain.Assume(domain.Join(a, b), wins, a), wins, b);
}

ValueFacts BitwiseFacts(Op op, Dtype dtype, const ValueFacts& a, const ValueFacts& b) {
  ValueFacts facts = ValueFacts::Of(dtype);
  if (op == Op::kAnd) {
    if (a.range.low >= 0) facts = NoMoreThan(a);
    if (b.range.low >= 0 && (a.range.low < 0 || b.range.high < a.range.high)) facts = NoMoreThan(b);
    facts.multiple_of = std::max(PowerOfTwoIn(a.multiple_of), PowerOfTwoIn(b.multiple_of));
    return facts;
  }
  if (a.range.low >= 0 && b.range.low >= 0) {
    const uint64_t most = absl::Int128Low64(std::max(a.range.high, b.range.high));
    facts.range = {op == Op::kOr ? std::max(a.range.low, b.range.low) : 0,
                   (absl::int128(1) << static_cast<int>(std::bit_width(most))) - 1};
  }
  facts.multiple_of = PowerOfTwoIn(a.multiple_of | b.multiple_of);
  return facts;
}

ValueFacts ShiftFacts(Op op, Dtype dtype, const ValueFacts& a, const ValueFacts& amount) {
  if (amount.range.is_single() && amount.range.Within({0, BitSize(dtype) - 1})) {
    const ValueFacts factor = IntegerFacts(absl::int128(1) << static_cast<int>(amount.range.low));
    return op == Op::kShl ? ProductFacts(a, factor) : QuotientFacts(a, factor, /*floors=*/true);
  }
  if (op == Op::kShl) return {Interval::Of(dtype), PowerOfTwoIn(a.multiple_of)};
  return a.range.low >= 0 ? NoMoreThan(a) : ValueFacts{a.range.Hull({-1, 0})};
}

ValueFacts UnboundedFacts(const FactDomain& domain, Op op, Dtype dtype, const ValueFacts& a,
                          const ValueFacts& b) {
  switch (op) {
    case Op::kNeg:
      return DifferenceFacts(domain, IntegerFacts(0), a);
    case Op::kNot:
      return DifferenceFacts(domain, IntegerFacts(IsSigned(dtype) ? -1 : MaxOf(dtype)), a);
    case Op::kAbs:
      if (a.range.low >= 0) return a;
      return {{std::max<absl::int128>(-a.range.high, 0), std::max(-a.range.low, a.range.high)},
              a.multiple_of};
    case Op::kAdd:
      return SumFacts(a, b);
    case Op::kSub:
      return DifferenceFacts(domain, a, b);
    case Op::kMul:
      return ProductFacts(a, b);
    case Op::kDiv:
    case Op::kFloorDiv:
      if (b.range.low > 0) return QuotientFacts(a, b, op == Op::kFloorDiv);
      break;
    case Op::kRem:
    case Op::kMod:
      if (b.range.low > 0) return RemainderFacts(a, b, op == Op::kMod);
      if (b.range.low == 0 && a.range.low >= 0) return NoMoreThan(a);
      break;
    case Op::kMin:
    case Op::kMax:
      return ExtremeFacts(domain, op, a, b);
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
      return BitwiseFacts(op, dtype, a, b);
    case Op::kShl:
    case Op::kShr:
      return ShiftFacts(op, dtype, a, b);
    default:
      break;
  }
  return ValueFacts::Of(dtype);
}

}  // namespace

ValueFacts InferArithmetic(const FactDomain& domain, Op op, Dtype dtype, const ValueFacts& a,
                           const ValueFacts& b) {
  return domain.Wrap(UnboundedFacts(domain, op, dtype, a, b), dtype);
}

}  // namespace kiln::core
