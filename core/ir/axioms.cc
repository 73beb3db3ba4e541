#include "core/ir/axioms.h"

#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"

namespace kiln::core {
namespace {

bool Mentions(const Extent& extent, const std::string& symbol) {
  bool found = false;
  extent.ForEachSymbol([&](const std::string& name) { found |= name == symbol; });
  return found;
}

std::optional<std::pair<std::string, Extent>> AsDefinition(const Extent& a, const Extent& b) {
  for (const auto& [symbol, value] : {std::pair(a.symbol(), b), std::pair(b.symbol(), a)}) {
    if (symbol && value.is_known() && !Mentions(value, *symbol)) return std::pair(*symbol, value);
  }
  return std::nullopt;
}

// The values of x for which `x comparison 0` holds. Not for kNe.
Interval Solutions(Comparison comparison) {
  Interval range = Interval::Everything();
  if (comparison == Comparison::kEq) return Interval::Exactly(0);
  if (comparison == Comparison::kLt) range.high = -1;
  if (comparison == Comparison::kLe) range.high = 0;
  if (comparison == Comparison::kGt) range.low = 1;
  if (comparison == Comparison::kGe) range.low = 0;
  return range;
}

}  // namespace

std::span<const absl::string_view> ComparisonSigns() {
  static constexpr absl::string_view kSigns[] = {"==", "!=", "<", "<=", ">", ">="};
  return kSigns;
}

std::span<const absl::string_view> ComparisonNames() {
  static constexpr absl::string_view kNames[] = {"eq", "ne", "lt", "le", "gt", "ge"};
  return kNames;
}

std::optional<bool> CompareWithZero(const Interval& range, Comparison comparison) {
  const bool negated = comparison == Comparison::kNe;
  const Interval solutions = Solutions(negated ? Comparison::kEq : comparison);
  if (range.Within(solutions)) return !negated;
  if (range.Meet(solutions).empty()) return negated;
  return std::nullopt;
}

std::string Fact::ToString() const {
  return absl::StrCat(left.ToString(), " ", ComparisonSigns()[static_cast<int>(comparison)], " ",
                      right.ToString());
}

void Axioms::Add(Fact fact) {
  Learn(fact);
  facts_.push_back(std::move(fact));
}

void Axioms::Truncate(size_t count) {
  if (count >= facts_.size()) return;
  std::vector<Fact> kept(facts_.begin(), facts_.begin() + count);
  *this = Axioms();
  for (Fact& fact : kept) Add(std::move(fact));
}

bool Axioms::DefinesSymbol(const Fact& fact) {
  return fact.comparison == Comparison::kEq && AsDefinition(fact.left, fact.right);
}

void Axioms::Learn(const Fact& fact) {
  const Extent left = Resolve(fact.left);
  const Extent right = Resolve(fact.right);
  if (const auto definition = AsDefinition(left, right);
      definition && fact.comparison == Comparison::kEq) {
    definitions_.insert(*definition);
    for (auto& [name, value] : definitions_) value = Resolve(value);
    return;
  }

  const Extent difference = left - right;
  if (difference.terms().size() != 1 || fact.comparison == Comparison::kNe) return;
  const auto& [coefficient, factors] = difference.terms().front();
  if (factors.size() != 1 || std::abs(coefficient) != 1) return;
  const Extent::Atom& atom = *factors.front();
  const Interval values = (Solutions(fact.comparison) - Interval::Exactly(difference.offset())) *
                          Interval::Exactly(coefficient);
  if (atom.kind == Extent::Atom::Kind::kSymbol) {
    const Interval narrowed = RangeOfSymbol(atom.name).Meet(values);
    if (!narrowed.empty()) ranges_.insert_or_assign(atom.name, narrowed);
  } else if (atom.kind == Extent::Atom::Kind::kMod && values == Interval::Exactly(0) &&
             atom.left.symbol() && atom.right.constant() > 1) {
    int64_t& divisor = divisors_.try_emplace(*atom.left.symbol(), 1).first->second;
    const Extent multiple = atom.right * (divisor / std::gcd(divisor, atom.right.offset()));
    divisor = multiple.constant().value_or(divisor);
  }
}

Extent Axioms::Resolve(const Extent& extent) const {
  if (definitions_.empty()) return extent;
  return extent.Substitute([&](const std::string& name) {
    const auto found = definitions_.find(name);
    return found == definitions_.end() ? std::nullopt : std::optional(found->second);
  });
}

bool Axioms::Equal(const Extent& a, const Extent& b) const {
  return a == b || (!definitions_.empty() && Resolve(a).is_known() && Resolve(a) == Resolve(b));
}

Extent Axioms::Expose(const Extent& extent) const {
  Extent exposed = Resolve(extent);
  if (!divisors_.empty()) {
    exposed = exposed.Substitute([&](const std::string& name) -> std::optional<Extent> {
      const auto found = divisors_.find(name);
      if (found == divisors_.end()) return std::nullopt;
      return FloorDiv(Extent::Symbol(name), found->second) * found->second;
    });
  }
  return exposed.is_invalid() ? extent : exposed;
}

Interval Axioms::RangeOfSymbol(const std::string& name) const {
  const auto found = ranges_.find(name);
  return found == ranges_.end() ? Interval{0, MaxOf(Dtype::kI64)} : found->second;
}

Interval Axioms::Range(const Extent& extent) const {
  const auto of_symbol = [&](const std::string& name) { return RangeOfSymbol(name); };
  const Interval plain = RangeOf(extent, of_symbol);
  if (definitions_.empty() && divisors_.empty()) return plain;
  // Contradictory facts leave nothing, but then no call gets past the runtime's checks either.
  const Interval both = plain.Meet(RangeOf(Expose(extent), of_symbol));
  return both.empty() ? plain : both;
}

std::optional<bool> Axioms::Decide(const Fact& fact) const {
  const Extent difference = fact.left - fact.right;
  Interval range = Range(difference);
  // A fact such as `k <= n` bounds every difference that is a constant away from its own.
  for (const Fact& known : facts_) {
    if (known.comparison == Comparison::kNe || difference.constant()) continue;
    for (const int sign : {1, -1}) {
      const std::optional<int64_t> gap =
          (difference - (known.left - known.right) * sign).constant();
      if (!gap) continue;
      range = range.Meet(Solutions(known.comparison) * Interval::Exactly(sign) +
                         Interval::Exactly(*gap));
    }
  }
  return range.empty() ? std::nullopt : CompareWithZero(range, fact.comparison);
}

}  // namespace kiln::core
