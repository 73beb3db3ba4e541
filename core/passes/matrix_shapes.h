#ifndef KILN_CORE_PASSES_MATRIX_SHAPES_H_
#define KILN_CORE_PASSES_MATRIX_SHAPES_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "core/ir/fusion.h"

namespace kiln::core {

// What the last axis of a tensor holds, in column-major order.
struct MatrixShape {
  int64_t rows = 0;
  int64_t cols = 0;
  ExprId origin;  // The matrix op that states it.

  bool Matches(const MatrixShape& other) const { return rows == other.rows && cols == other.cols; }
};

using MatrixShapes = absl::flat_hash_map<ValueId, MatrixShape>;

bool IsMatrixOp(Op op);
bool HasMatrixOps(const Fusion& function);

// What a statement takes this operand to be, if it is a matrix op and that is a matrix.
std::optional<MatrixShape> StatedShape(const Fusion& function, ExprId id, size_t operand);

// Spreads the shapes that matrix ops state, forward and then backward, and warns at each statement
// where two meet. Only matrix ops, shape-preserving ops and control flow give values that have a
// shape. Any other value, such as a parameter, is flat data that each use may read in its own way.
MatrixShapes FindMatrixShapes(const Fusion& function, Diagnostics& diagnostics);

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_MATRIX_SHAPES_H_
