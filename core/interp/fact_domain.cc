#include "core/interp/fact_domain.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/ir/symbols.h"

namespace kiln::core {
namespace {

// No machine stores more elements, so small multiples of an argument's extent do not wrap.
constexpr int64_t kMostStoredElements = int64_t{1} << 56;
// Keeps the work for each statement constant.
constexpr size_t kMostAtomsInFact = 8;

bool IsSimple(const Extent& extent) {
  size_t atoms = 0;
  for (const Extent::Term& term : extent.terms()) {
    for (const auto& atom : term.factors) atoms += atom->size;
  }
  return extent.is_known() && atoms <= kMostAtomsInFact;
}

uint64_t AbsoluteLow64(absl::int128 value) { return absl::Int128Low64(value < 0 ? -value : value); }

uint64_t CommonMultiple(uint64_t a, uint64_t b) {
  if (a == 0 || b == 0) return 0;
  uint64_t multiple = 0;
  return __builtin_mul_overflow(a / std::gcd(a, b), b, &multiple) ? std::max(a, b) : multiple;
}

uint64_t DivisorOfTerms(const Extent& extent) {
  uint64_t divisor = AbsoluteLow64(extent.offset());
  for (const Extent::Term& term : extent.terms()) {
    divisor = std::gcd(divisor, AbsoluteLow64(term.coefficient));
  }
  return divisor;
}

Interval MultiplesIn(const Interval& range, uint64_t multiple) {
  if (multiple == 0) return range.Meet(Interval::Exactly(0));
  if (multiple == 1) return range;
  const auto round_down = [&](absl::int128 value) {
    return value - (value % multiple + multiple) % multiple;
  };
  return {-round_down(-range.low), round_down(range.high)};
}

}  // namespace

std::optional<Extent> ExactExtent(const ValueFacts& facts) {
  if (facts.range.is_single() && Interval::Of(Dtype::kI64).Contains(facts.range.low)) {
    return Extent(static_cast<int64_t>(facts.range.low)) + 0;
  }
  return facts.equals;
}

std::optional<Extent> SymbolicBound(const ValueFacts& facts) {
  if (facts.below || !facts.equals) return facts.below;
  return *facts.equals + 1;
}

FactDomain::FactDomain(const Fusion& function) : function_(function) {
  std::optional<std::set<std::string>> used;
  for (const auto& [name, source] : SymbolSources(function)) {
    if (source.axis) continue;
    // A call checks that a parameter is not negative only if some extent names it.
    if (!used) used = UsedSymbols(function);
    if (used->contains(name)) extent_parameters_.insert(name);
  }
  const auto may_be_zero = [&](const Extent& extent) {
    return function.axioms().Range(extent).low <= 0;
  };
  for (const ValueId input : function.inputs()) {
    const Shape& shape = function.type(input).shape;
    const auto maybe_empty = std::ranges::count_if(shape, may_be_zero);
    for (const Extent& extent : shape) {
      // Another axis of length 0 would let this one be as long as it likes.
      if (extent.symbol() && maybe_empty == (may_be_zero(extent) ? 1 : 0)) {
        stored_symbols_.insert(*extent.symbol());
      }
    }
  }
}

Interval FactDomain::Range(const Extent& extent) const {
  if (const std::optional<int64_t> value = extent.constant()) return Interval::Exactly(*value);
  const Axioms& axioms = function_.axioms();
  Interval range = RangeOf(extent, [&](const std::string& name) {
    Interval of_symbol = axioms.RangeOfSymbol(name);
    if (stored_symbols_.contains(name)) {
      of_symbol.high = std::clamp<absl::int128>(kMostStoredElements, of_symbol.low, of_symbol.high);
    }
    return of_symbol;
  });
  if (axioms.facts().empty()) return range;
  Interval sharper = range.Meet(axioms.Range(extent));
  if (sharper.low < 0 && axioms.Decide({extent, Comparison::kGe, 0}) == true) sharper.low = 0;
  return sharper.empty() ? range : sharper;
}

ValueFacts FactDomain::OfExtent(const Extent& extent) const {
  return Tighten({.range = Interval::Of(Dtype::kI64), .equals = extent});
}

ValueFacts FactDomain::OfIndex(const Extent& length) const {
  return Tighten({.range = {0, MaxOf(Dtype::kI64) - 1}, .below = length});
}

ValueFacts FactDomain::OfParameter(ValueId parameter) const {
  const Value& value = function_[parameter];
  return extent_parameters_.contains(value.name) && AsExtent(function_, parameter)
             ? OfExtent(Extent::Symbol(value.name))
             : ValueFacts::Of(value.type.dtype);
}

ValueFacts FactDomain::Tighten(ValueFacts facts) const {
  const Interval given = facts.range;
  const Axioms& axioms = function_.axioms();
  if (facts.equals && !IsSimple(*facts.equals)) facts.equals.reset();
  if (facts.below && !IsSimple(*facts.below)) facts.below.reset();
  if (facts.equals) {
    facts.range = facts.range.Meet(Range(*facts.equals));
    facts.multiple_of =
        CommonMultiple(facts.multiple_of, DivisorOfTerms(axioms.Expose(*facts.equals)));
    if (facts.equals->constant()) facts.equals.reset();
  }
  if (facts.below && facts.multiple_of > 1 && facts.multiple_of <= kMostStoredElements) {
    // A multiple of 4 that is below a multiple of 4 is at least 4 less.
    const Extent slack =
        Mod(axioms.Expose(*facts.below - 1), static_cast<int64_t>(facts.multiple_of));
    if (slack.constant()) facts.below = *facts.below - slack;
  }
  if (facts.below) {
    facts.range.high = std::min(facts.range.high, Range(*facts.below).high - 1);
    if (facts.below->terms().empty()) facts.below.reset();
  }
  facts.range = MultiplesIn(facts.range, facts.multiple_of);
  // There is no such element, so anything may be said of it.
  if (facts.range.empty()) return {.range = given};
  if (facts.range.is_single() && facts.range.Within({MinOf(Dtype::kI64), MaxOf(Dtype::kU64)})) {
    facts.multiple_of = AbsoluteLow64(facts.range.low);
  }
  return facts;
}

ValueFacts FactDomain::Wrap(ValueFacts facts, Dtype dtype) const {
  facts = Tighten(std::move(facts));
  if (facts.range.Within(Interval::Of(dtype))) return facts;
  return Tighten({.range = Interval::Of(dtype), .multiple_of = PowerOfTwoIn(facts.multiple_of)});
}

bool FactDomain::Proves(const Extent& left, Comparison comparison, const Extent& right) const {
  const Extent difference = left - right;
  return difference.is_known() && (CompareWithZero(Range(difference), comparison) == true ||
                                   function_.axioms().Decide({left, comparison, right}) == true);
}

bool FactDomain::IsBelow(const ValueFacts& facts, const Extent& bound) const {
  return facts.below == bound || facts.range.high < Range(bound).low ||
         (facts.below && Proves(*facts.below, Comparison::kLe, bound)) ||
         (facts.equals && Proves(*facts.equals, Comparison::kLt, bound));
}

bool FactDomain::IsLess(const ValueFacts& a, const ValueFacts& b, bool or_equal) const {
  const int slack = or_equal ? 1 : 0;
  return a.range.high < b.range.low + slack || (b.equals && IsBelow(a, *b.equals + slack));
}

ValueFacts FactDomain::Join(const ValueFacts& a, const ValueFacts& b) const {
  if (a == b) return a;
  ValueFacts joined = a.Join(b);
  for (const auto& [one, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    if (joined.below || joined.equals) break;
    const std::optional<Extent> bound = SymbolicBound(*one);
    if (bound && IsBelow(*other, *bound)) joined.below = bound;
  }
  return joined.below ? Tighten(std::move(joined)) : joined;
}

ValueFacts FactDomain::Widen(const ValueFacts& last, ValueFacts next, Dtype dtype) const {
  if (IsFloat(dtype)) return next;
  // That a counter is not negative is what bounds checks need most.
  if (next.range.low < last.range.low) next.range.low = next.range.low >= 0 ? 0 : MinOf(dtype);
  if (next.range.high > last.range.high) next.range.high = MaxOf(dtype);
  if (next.below != last.below) next.below.reset();
  return Tighten(std::move(next));
}

std::optional<bool> FactDomain::Decide(const ValueFacts& a, Comparison comparison,
                                       const ValueFacts& b) const {
  using enum Comparison;
  if (comparison == kGt || comparison == kGe) return Decide(b, comparison == kGt ? kLt : kLe, a);
  if (comparison == kLt || comparison == kLe) {
    if (IsLess(a, b, comparison == kLe)) return true;
    if (IsLess(b, a, comparison == kLt)) return false;
    return std::nullopt;
  }
  if (IsLess(a, b, /*or_equal=*/true) && IsLess(b, a, /*or_equal=*/true)) return comparison == kEq;
  if (IsLess(a, b, /*or_equal=*/false) || IsLess(b, a, /*or_equal=*/false) ||
      MultiplesIn(a.range.Meet(b.range), CommonMultiple(a.multiple_of, b.multiple_of)).empty()) {
    return comparison == kNe;
  }
  return std::nullopt;
}

ValueFacts FactDomain::Assume(ValueFacts a, Comparison comparison, const ValueFacts& b) const {
  using enum Comparison;
  if (comparison == kNe) {
    if (IsLess(a, b, /*or_equal=*/true)) return Assume(std::move(a), kLt, b);
    if (IsLess(b, a, /*or_equal=*/true)) return Assume(std::move(a), kGt, b);
    return a;
  }
  const int gap = comparison == kLt || comparison == kGt ? 1 : 0;
  const bool bounds_above = comparison != kGt && comparison != kGe;
  Interval range = a.range;
  if (bounds_above) range.high = std::min(range.high, b.range.high - gap);
  if (comparison != kLt && comparison != kLe) range.low = std::max(range.low, b.range.low + gap);
  if (range.empty()) return a;

  a.range = range;
  if (const std::optional<Extent> bound = SymbolicBound(b); bound && bounds_above) {
    if (!a.below || !Proves(*a.below, kLe, *bound - gap)) a.below = *bound - gap;
  }
  if (comparison == kEq) {
    a.multiple_of = CommonMultiple(a.multiple_of, b.multiple_of);
    if (!a.equals) a.equals = b.equals;
  }
  return Tighten(std::move(a));
}

}  // namespace kiln::core
