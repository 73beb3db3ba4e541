#include "core/ir/value_facts.h"

#include <numeric>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/ir/literal.h"

namespace kiln::core {

ValueFacts ValueFacts::Of(Dtype dtype) {
  return IsFloat(dtype) ? ValueFacts{} : ValueFacts{.range = Interval::Of(dtype)};
}

ValueFacts ValueFacts::Exactly(Dtype dtype, Element element) {
  if (IsFloat(dtype)) return {.real = element};
  const absl::int128 value = ToInteger(dtype, element);
  return {.range = Interval::Exactly(value),
          .multiple_of = absl::Int128Low64(value < 0 ? -value : value)};
}

ValueFacts ValueFacts::Join(const ValueFacts& other) const {
  const auto common = [](const auto& a, const auto& b) { return a == b ? a : std::nullopt; };
  return {.range = range.Hull(other.range),
          .multiple_of = std::gcd(multiple_of, other.multiple_of),
          .equals = common(equals, other.equals),
          .below = common(below, other.below),
          .real = common(real, other.real)};
}

std::string ValueFacts::ToString(Dtype dtype) const {
  if (const std::optional<Element> element = constant()) {
    return "= " + Literal::Of(dtype, *element).ToString();
  }
  std::vector<std::string> parts;
  if (equals) parts.push_back("= " + equals->ToString());
  if (!Of(dtype).range.Within(range)) {
    const auto bound = [](absl::int128 value, absl::int128 limit) {
      return value == limit ? "" : absl::StrFormat("%d", value);
    };
    parts.push_back(bound(range.low, MinOf(dtype)) + ".." + bound(range.high, MaxOf(dtype)));
  }
  if (below) parts.push_back("below " + below->ToString());
  if (multiple_of > 1) parts.push_back(absl::StrFormat("multiple of %d", multiple_of));
  return absl::StrJoin(parts, ", ");
}

}  // namespace kiln::core
