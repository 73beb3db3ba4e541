// What a statement may do besides giving its results. None of these looks into bodies or callees.

#ifndef KILN_CORE_IR_EFFECTS_H_
#define KILN_CORE_IR_EFFECTS_H_

#include <optional>
#include <vector>

#include "core/ir/builder.h"
#include "core/ir/typing.h"

namespace kiln::core {

// The element of a literal, or of a value that a rank-0 `constant` defines.
std::optional<Element> ScalarConstant(const Fusion& fusion, ValueId id);

// Whether some value of an operand makes it fail, as an index out of range does.
bool CanFailOnData(const Fusion& fusion, const Expr& expr);

// Whether it must run although nothing reads its results. A terminator only says what runs next.
inline bool HasSideEffect(const Fusion& fusion, const Expr& expr) {
  return (Has(expr.op, kEffect) && !Has(expr.op, kTerminator)) || CanFailOnData(fusion, expr);
}

// What it needs of the extents that only a run can settle.
std::vector<Obligation> OpenObligations(const Module& module, const Fusion& fusion,
                                        const Expr& expr);

// Adds a `require` that fails where the obligation would.
void AddRequirement(Builder& builder, const Obligation& obligation);

}  // namespace kiln::core

#endif  // KILN_CORE_IR_EFFECTS_H_
