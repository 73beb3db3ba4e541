#ifndef KILN_CORE_PASSES_MATRIX_TRANSPOSES_H_
#define KILN_CORE_PASSES_MATRIX_TRANSPOSES_H_

#include <cstddef>

#include "absl/container/flat_hash_set.h"
#include "core/ir/fusion.h"

namespace kiln::core {

// The statements that compute with matrices of two axes. Matrices come in and go out through
// `reshape`, tiles and control flow only, so none is written in place. Each `transpose` among them
// swaps the last two axes.
using MatrixStatements = absl::flat_hash_set<ExprId>;

// The `perm=` of such a `transpose`.
Integers SwapLastTwoAxes(size_t rank);

// Leaves as few transposes as it can, and prefers those that a `matmul` reads, which are free.
//
//   cancel   T(T(a))           ->   a
//   sink     T(matmul(a, b))   ->   matmul(T(b), T(a))
//            T(add(T(a), 1))   ->   add(a, 1)
//   lift     add(T(a), T(b))   ->   T(add(a, b))
//
// No element changes by as much as a bit. `statements` is kept current.
void MinimizeTransposes(Fusion& function, MatrixStatements& statements);

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_MATRIX_TRANSPOSES_H_
