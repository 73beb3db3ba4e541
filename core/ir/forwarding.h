#ifndef KILN_CORE_IR_FORWARDING_H_
#define KILN_CORE_IR_FORWARDING_H_

#include "absl/functional/function_ref.h"
#include "core/ir/fusion.h"

namespace kiln::core {

// Calls `visit(operand, receiver)` for each value that control flow hands on unchanged: from a
// branch to a block's arguments, from an initial value to the carried value and the result, and
// from a `yield` or `condition` to wherever control goes next. An operand may have two receivers.
// Calls and returns are not included.
void ForEachForward(const Fusion& fusion, ExprId id,
                    absl::FunctionRef<void(size_t operand, ValueId receiver)> visit);

// Whether `expr` is an `if`, `for`, `while` or `region`.
inline bool IsStructured(const Expr& expr) {
  return Has(expr.op, kControl) && expr.op != Op::kCall;
}

// Whether it is, and owns no ungraph: all that it hands on then goes through operands.
bool IsPlainControl(const Fusion& fusion, const Expr& expr);

// The arguments of an owned body that receive values: all but the counter of a `for`.
ValueSpan CarriedArguments(const Fusion& fusion, BodyId body);

// The position of the first operand that a control statement hands to its bodies.
size_t FirstForwardedOperand(Op op);

}  // namespace kiln::core

#endif  // KILN_CORE_IR_FORWARDING_H_
