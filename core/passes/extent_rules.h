// The type rules, read in every direction.

#ifndef KILN_CORE_PASSES_EXTENT_RULES_H_
#define KILN_CORE_PASSES_EXTENT_RULES_H_

#include <cstddef>
#include <vector>

#include "core/ir/module.h"

namespace kiln::core {

// An extent for an axis that is `?`.
struct ExtentFinding {
  ValueId value;
  size_t axis = 0;
  Extent extent;
  bool certain = true;  // Otherwise 1 would fit too, since the axis can broadcast.
};

// What one statement of a valid program implies for its operands and results, beyond what
// ShapeLinks carries.
std::vector<ExtentFinding> ImpliedExtents(const Module& module, const Fusion& function,
                                          const Expr& expr);

// What an ungraph implies for the tensors on its nodes. `result` is the shape that it has to give;
// each `?` in it is filled in if the network knows better.
std::vector<ExtentFinding> ImpliedExtents(const Fusion& function, BodyId ungraph, Shape& result);

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_EXTENT_RULES_H_
