#include "core/ir/dtype.h"

#include <algorithm>
#include <bit>

namespace kiln::core {
namespace {

constexpr absl::string_view kDtypeNames[] = {"?",   "bool", "i8",  "i16", "i32",
                                             "i64", "u8",   "u16", "u32", "u64",
                                             "f16", "bf16", "f32", "f64", "ptr"};
constexpr int kDtypeBytes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8};

}  // namespace

absl::string_view Name(Dtype dtype) { return kDtypeNames[static_cast<int>(dtype)]; }

std::span<const absl::string_view> DtypeNames() {
  return std::span(kDtypeNames).subspan(1, static_cast<int>(Dtype::kF64));
}

std::optional<Dtype> ParseDtype(absl::string_view name) {
  const auto names = DtypeNames();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Dtype>(1 + (found - names.begin()));
}

int ByteSize(Dtype dtype) { return kDtypeBytes[static_cast<int>(dtype)]; }

Dtype UnsignedOfSize(int bytes) {
  return static_cast<Dtype>(static_cast<int>(Dtype::kU8) +
                            std::countr_zero(static_cast<unsigned>(bytes)));
}

absl::int128 MinOf(Dtype dtype) { return IsSigned(dtype) ? -MaxOf(dtype) - 1 : 0; }

absl::int128 MaxOf(Dtype dtype) {
  if (dtype == Dtype::kBool) return 1;
  return (absl::int128(1) << (BitSize(dtype) - (IsSigned(dtype) ? 1 : 0))) - 1;
}

}  // namespace kiln::core
