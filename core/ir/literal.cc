#include "core/ir/literal.h"

#include <charconv>
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"

namespace kiln::core {

Literal Literal::Unsigned(uint64_t value) {
  return {std::in_range<int64_t>(value) ? Kind::kInteger : Kind::kUnsigned, value};
}

Literal Literal::Real(double value) {
  if (std::isnan(value)) value = std::numeric_limits<double>::quiet_NaN();
  return {Kind::kReal, FromDouble(Dtype::kF64, value)};
}

Literal Literal::Of(Dtype dtype, Element element) {
  if (dtype == Dtype::kBool) return Bool(element != 0);
  if (IsFloat(dtype)) return Real(ToDouble(dtype, element));
  return IsSigned(dtype) ? Integer(static_cast<int64_t>(element)) : Unsigned(element);
}

std::optional<Element> Literal::As(Dtype dtype) const {
  if (kind_ == Kind::kBool) return dtype == Dtype::kBool ? std::optional(bits_) : std::nullopt;
  const Dtype own = kind_ == Kind::kReal      ? Dtype::kF64
                    : kind_ == Kind::kInteger ? Dtype::kI64
                                              : Dtype::kU64;
  if (IsFloat(dtype)) return Cast(own, dtype, bits_);

  absl::int128 whole = ToInteger(own, bits_);
  if (kind_ == Kind::kReal) {
    const double real = ToDouble(own, bits_);
    if (real != std::trunc(real) || std::fabs(real) > 0x1p64) return std::nullopt;
    whole = static_cast<absl::int128>(real);
  }
  if (whole < MinOf(dtype) || whole > MaxOf(dtype)) return std::nullopt;
  return absl::Int128Low64(whole);
}

std::string Literal::ToString() const {
  if (kind_ == Kind::kBool) return bits_ != 0 ? "true" : "false";
  if (kind_ == Kind::kInteger) return absl::StrCat(static_cast<int64_t>(bits_));
  if (kind_ == Kind::kUnsigned) return absl::StrCat(bits_);
  char digits[32];
  std::string text(digits,
                   std::to_chars(digits, std::end(digits), ToDouble(Dtype::kF64, bits_)).ptr);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

}  // namespace kiln::core
