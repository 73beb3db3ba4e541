#include "core/ir/type.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace kiln::core {

bool Type::has_unknown_extent() const { return std::ranges::any_of(shape, &Extent::is_unknown); }

Type Type::Substitute(absl::FunctionRef<std::optional<Extent>(const std::string&)> lookup) const {
  Type result = *this;
  for (Extent& extent : result.shape) extent = extent.Substitute(lookup);
  return result;
}

std::string Type::ToString() const {
  const std::string text = absl::StrCat(Name(dtype), is_scalar() ? "" : core::ToString(shape));
  return ssi ? absl::StrCat("ssi<", text, ">") : text;
}

}  // namespace kiln::core
