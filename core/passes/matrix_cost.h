#ifndef KILN_CORE_PASSES_MATRIX_COST_H_
#define KILN_CORE_PASSES_MATRIX_COST_H_

#include "core/passes/matrix_transposes.h"

namespace kiln::core {

// Gives one remark for each expression, which is a group of statements that pass matrices to each
// other. It counts the elements that come in and go out, and the arithmetic on them.
void RemarkOnMatrixCosts(const Fusion& function, const MatrixStatements& statements,
                         Diagnostics& diagnostics);

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_MATRIX_COST_H_
