#ifndef KILN_CORE_PASSES_FLATTEN_CONTROL_H_
#define KILN_CORE_PASSES_FLATTEN_CONTROL_H_

#include "core/ir/module.h"

namespace kiln::core {

// Orders digraphs, and turns `region`, `if`, `for` and `while` into blocks and branches of the
// enclosing function or kernel body. Returns whether anything changed.
//
// It also takes kernel IR, whose `module` is empty.
bool FlattenControl(const Module& module, Fusion& fusion);

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_FLATTEN_CONTROL_H_
