#ifndef KILN_CLIENT_RUNTIME_ARITHMETIC_H_
#define KILN_CLIENT_RUNTIME_ARITHMETIC_H_

#include <algorithm>
#include <cstdint>
#include <optional>

#include "kiln/v1/artifact.pb.h"

namespace kiln::runtime {

// Empty after an overflow or a division by 0.
inline std::optional<int64_t> Apply(v1::ScalarOperator op, int64_t left, int64_t right) {
  int64_t result = 0;
  const auto unless = [&result](bool overflow) {
    return overflow ? std::nullopt : std::optional(result);
  };
  // C++ rounds a quotient toward zero, which is one too high if it is negative and inexact.
  const auto rounds_up = [=] { return left % right != 0 && (left < 0) != (right < 0); };
  switch (op) {
    case v1::SCALAR_OPERATOR_ADD:
      return unless(__builtin_add_overflow(left, right, &result));
    case v1::SCALAR_OPERATOR_SUB:
      return unless(__builtin_sub_overflow(left, right, &result));
    case v1::SCALAR_OPERATOR_MUL:
      return unless(__builtin_mul_overflow(left, right, &result));
    case v1::SCALAR_OPERATOR_FLOOR_DIV:
      if (right == 0) return std::nullopt;
      if (right == -1) return unless(__builtin_sub_overflow(0, left, &result));
      return left / right - (rounds_up() ? 1 : 0);
    case v1::SCALAR_OPERATOR_MOD:
      if (right == 0) return std::nullopt;
      if (right == -1) return 0;
      return left % right + (rounds_up() ? right : 0);
    case v1::SCALAR_OPERATOR_MIN:
      return std::min(left, right);
    case v1::SCALAR_OPERATOR_MAX:
      return std::max(left, right);
    case v1::SCALAR_OPERATOR_EQ:
      return left == right ? 1 : 0;
    case v1::SCALAR_OPERATOR_LE:
      return left <= right ? 1 : 0;
    case v1::SCALAR_OPERATOR_WRAPPING_ADD:
      return static_cast<uint64_t>(left) + static_cast<uint64_t>(right);
    case v1::SCALAR_OPERATOR_WRAPPING_MUL:
      return static_cast<uint64_t>(left) * static_cast<uint64_t>(right);
    case v1::SCALAR_OPERATOR_AND:
      return left & right;
    case v1::SCALAR_OPERATOR_XOR:
      return left ^ right;
    default:
      return std::nullopt;
  }
}

inline v1::ScalarOperator AsScalarOperator(v1::ExtentOperator op) {
  switch (op) {
    case v1::EXTENT_OPERATOR_ADD:
      return v1::SCALAR_OPERATOR_ADD;
    case v1::EXTENT_OPERATOR_SUB:
      return v1::SCALAR_OPERATOR_SUB;
    case v1::EXTENT_OPERATOR_MUL:
      return v1::SCALAR_OPERATOR_MUL;
    case v1::EXTENT_OPERATOR_FLOOR_DIV:
      return v1::SCALAR_OPERATOR_FLOOR_DIV;
    case v1::EXTENT_OPERATOR_MOD:
      return v1::SCALAR_OPERATOR_MOD;
    default:
      return v1::SCALAR_OPERATOR_UNSPECIFIED;
  }
}

}  // namespace kiln::runtime

#endif  // KILN_CLIENT_RUNTIME_ARITHMETIC_H_
