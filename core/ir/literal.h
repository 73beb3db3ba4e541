#ifndef KILN_CORE_IR_LITERAL_H_
#define KILN_CORE_IR_LITERAL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "core/ir/dtype.h"
#include "core/ir/element.h"

namespace kiln::core {

// A number as it was written. It has no dtype until it is used.
class Literal {
 public:
  enum class Kind : uint8_t { kBool, kInteger, kUnsigned, kReal };

  static Literal Bool(bool value) { return {Kind::kBool, value ? 1U : 0U}; }
  static Literal Integer(int64_t value) { return {Kind::kInteger, static_cast<Element>(value)}; }
  static Literal Unsigned(uint64_t value);
  static Literal Real(double value);  // All NaNs are one.
  static Literal Of(Dtype dtype, Element element);

  Kind kind() const { return kind_; }
  Element bits() const { return bits_; }

  // Rounded to a float dtype. Empty if another dtype cannot hold it exactly.
  std::optional<Element> As(Dtype dtype) const;

  // The shortest text that reads back as this literal.
  std::string ToString() const;

  friend bool operator==(const Literal&, const Literal&) = default;

  template <typename H>
  friend H AbslHashValue(H state, const Literal& literal) {
    return H::combine(std::move(state), literal.kind_, literal.bits_);
  }

 private:
  Literal(Kind kind, Element bits) : kind_(kind), bits_(bits) {}

  Kind kind_;
  Element bits_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_IR_LITERAL_H_
