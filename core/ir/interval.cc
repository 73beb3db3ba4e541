#include "core/ir/interval.h"

#include <cmath>

namespace kiln::core {
namespace {

// Stands for infinity: no arithmetic brings a bound back from here.
constexpr absl::int128 kFar = absl::MakeInt128(int64_t{1} << 56, 0);

absl::int128 Magnitude(absl::int128 value) { return value < 0 ? -value : value; }

absl::int128 SaturatingProduct(absl::int128 a, absl::int128 b) {
  const double estimate = static_cast<double>(a) * static_cast<double>(b);
  if (std::fabs(estimate) < static_cast<double>(kFar)) return a * b;
  return estimate < 0 ? -kFar : kFar;
}

absl::int128 SaturatingQuotient(absl::int128 a, absl::int128 positive) {
  if (Magnitude(a) >= kFar) return a;
  return a / positive - (a % positive < 0 ? 1 : 0);
}

using SymbolRanges = absl::FunctionRef<Interval(const std::string&)>;

Interval TermwiseRange(const Extent& extent, SymbolRanges range_of_symbol) {
  Interval total = Interval::Exactly(extent.offset());
  for (const Extent::Term& term : extent.terms()) {
    Interval product = Interval::Exactly(term.coefficient);
    for (const auto& atom : term.factors) {
      if (atom->kind == Extent::Atom::Kind::kSymbol) {
        product = product * range_of_symbol(atom->name);
        continue;
      }
      const Interval left = RangeOf(atom->left, range_of_symbol);
      const Interval right = RangeOf(atom->right, range_of_symbol);
      product = product *
                (atom->kind == Extent::Atom::Kind::kMod ? Mod(left, right) : FloorDiv(left, right));
    }
    total = total + product;
  }
  return total;
}

// Rewrites `-k * b * (a / b)` as `k * (a % b - a)`, which shows that `x - 8 * (x / 8)` is small.
Extent WithRemainders(const Extent& extent) {
  Extent result = extent;
  for (const Extent::Term& term : extent.terms()) {
    const auto& atom = term.factors.back();
    if (term.coefficient > 0 || atom->kind != Extent::Atom::Kind::kFloorDiv) continue;
    const Extent multiple = Extent::Of({1, {atom}}) * atom->right;
    if (const std::optional<Extent> times = Extent::Of(term).DivideExactly(multiple)) {
      result = result + *times * (atom->left - Mod(atom->left, atom->right) - multiple);
    }
  }
  return result;
}

}  // namespace

Interval Interval::Everything() { return {-kFar, kFar}; }

Interval operator+(const Interval& a, const Interval& b) {
  return {a.low <= -kFar || b.low <= -kFar ? -kFar : std::clamp(a.low + b.low, -kFar, kFar),
          a.high >= kFar || b.high >= kFar ? kFar : std::clamp(a.high + b.high, -kFar, kFar)};
}

Interval operator-(const Interval& a, const Interval& b) { return a + Interval{-b.high, -b.low}; }

Interval operator*(const Interval& a, const Interval& b) {
  const auto [low, high] =
      std::minmax({SaturatingProduct(a.low, b.low), SaturatingProduct(a.low, b.high),
                   SaturatingProduct(a.high, b.low), SaturatingProduct(a.high, b.high)});
  return {low, high};
}

Interval FloorDiv(const Interval& a, const Interval& b) {
  if (b.low < 0 || b.high <= 0) {
    const absl::int128 most = std::max(Magnitude(a.low), Magnitude(a.high));
    return {-most, most};
  }
  const absl::int128 least = std::max<absl::int128>(b.low, 1);
  return {std::min(SaturatingQuotient(a.low, least), SaturatingQuotient(a.low, b.high)),
          std::max(SaturatingQuotient(a.high, least), SaturatingQuotient(a.high, b.high))};
}

Interval Mod(const Interval& a, const Interval& b) {
  Interval result{std::min<absl::int128>(b.low + 1, 0), std::max<absl::int128>(b.high - 1, 0)};
  if (a.low >= 0 && b.low >= 0) result.high = std::min(result.high, a.high);
  return result;
}

Interval RangeOf(const Extent& extent, SymbolRanges range_of_symbol) {
  if (!extent.is_known()) return Interval::Everything();
  const Interval plain = TermwiseRange(extent, range_of_symbol);
  const Extent rewritten = WithRemainders(extent);
  if (!rewritten.is_known() || rewritten == extent) return plain;
  return plain.Meet(TermwiseRange(rewritten, range_of_symbol));
}

}  // namespace kiln::core
