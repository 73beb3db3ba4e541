// Keys that are equal where two statements compute the same.

#ifndef KILN_CORE_PASSES_REWRITES_SAME_STATEMENT_H_
#define KILN_CORE_PASSES_REWRITES_SAME_STATEMENT_H_

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "core/ir/fusion.h"

namespace kiln::core {

// A value, or the bits of a literal.
struct OperandKey {
  ValueId value;
  Dtype dtype = Dtype::kNone;
  Element bits = 0;

  static OperandKey Of(const Fusion& fusion, ValueId id) {
    const Value& value = fusion[id];
    if (!value.literal) return {id};
    return {{}, value.type.dtype, value.literal->As(value.type.dtype).value_or(0)};
  }

  friend auto operator<=>(const OperandKey&, const OperandKey&) = default;

  template <typename H>
  friend H AbslHashValue(H state, const OperandKey& key) {
    return H::combine(std::move(state), key.value, key.dtype, key.bits);
  }
};

// All of a statement but its bodies and successors. It points into the statement.
class StatementKey {
 public:
  using Operands = absl::InlinedVector<OperandKey, 3>;

  StatementKey(const Fusion& fusion, const Expr& expr, Operands operands)
      : fusion_(&fusion), expr_(&expr), operands_(std::move(operands)) {
    if (Has(expr.op, kCommutative) && operands_[1] < operands_[0])
      std::swap(operands_[0], operands_[1]);
  }

  friend bool operator==(const StatementKey& a, const StatementKey& b) {
    const auto same_type = [&](ValueId x, ValueId y) {
      return a.fusion_->type(x) == b.fusion_->type(y);
    };
    return a.expr_->op == b.expr_->op && a.operands_ == b.operands_ &&
           a.expr_->attributes == b.expr_->attributes &&
           std::ranges::equal(a.expr_->results, b.expr_->results, same_type);
  }

  template <typename H>
  friend H AbslHashValue(H state, const StatementKey& key) {
    for (const ValueId result : key.expr_->results)
      state = H::combine(std::move(state), key.fusion_->type(result));
    return H::combine(std::move(state), key.expr_->op, key.operands_, key.expr_->attributes);
  }

 private:
  const Fusion* fusion_;
  const Expr* expr_;
  Operands operands_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_REWRITES_SAME_STATEMENT_H_
