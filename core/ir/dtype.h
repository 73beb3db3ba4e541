#ifndef KILN_CORE_IR_DTYPE_H_
#define KILN_CORE_IR_DTYPE_H_

#include <cstdint>
#include <optional>
#include <span>

#include "absl/numeric/int128.h"
#include "absl/strings/string_view.h"

namespace kiln::core {

// The public ones have the numbers of kiln.v1.Dtype.
enum class Dtype : uint8_t {
  kNone,  // Not inferred yet, or the result of a statement with an error.
  kBool,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kPointer,  // Kernel IR only: an address in global memory.
};

absl::string_view Name(Dtype dtype);
std::optional<Dtype> ParseDtype(absl::string_view name);
std::span<const absl::string_view> DtypeNames();

constexpr bool IsSigned(Dtype dtype) { return dtype >= Dtype::kI8 && dtype <= Dtype::kI64; }
constexpr bool IsUnsigned(Dtype dtype) { return dtype >= Dtype::kU8 && dtype <= Dtype::kU64; }
constexpr bool IsInteger(Dtype dtype) { return IsSigned(dtype) || IsUnsigned(dtype); }
constexpr bool IsFloat(Dtype dtype) { return dtype >= Dtype::kF16 && dtype <= Dtype::kF64; }
constexpr bool IsHalf(Dtype dtype) { return dtype == Dtype::kF16 || dtype == Dtype::kBF16; }

int ByteSize(Dtype dtype);
inline int BitSize(Dtype dtype) { return 8 * ByteSize(dtype); }
Dtype UnsignedOfSize(int bytes);

// For an integer dtype or bool.
absl::int128 MinOf(Dtype dtype);
absl::int128 MaxOf(Dtype dtype);

}  // namespace kiln::core

#endif  // KILN_CORE_IR_DTYPE_H_
