// Turns `region`, `if`, `for` and `while` into blocks and branches of the body that they stand in.
//
//                                       cond_br %c, ^then, ^else
//   %r = if(%c) { yield %a }      ->  ^then: br ^join(%a)
//          else { yield %b }          ^else: br ^join(%b)
//                                     ^join(%r: f32):
//
// Results and arguments stay the values they are. No body may be a digraph, and SpliceBlocks should
// follow.

#ifndef KILN_CORE_PASSES_REWRITES_FLATTEN_H_
#define KILN_CORE_PASSES_REWRITES_FLATTEN_H_

#include "absl/functional/function_ref.h"
#include "core/ir/fusion.h"

namespace kiln::core {

// One statement, for which IsPlainControl holds. It takes time for each statement after it in its
// block, so take a block's statements from the last to the first.
void Flatten(Fusion& fusion, ExprId expr);

// Each such statement that `wanted` accepts. Returns whether there was any.
bool FlattenWhere(Fusion& fusion, absl::FunctionRef<bool(const Expr&)> wanted);
inline bool FlattenAll(Fusion& fusion) {
  return FlattenWhere(fusion, [](const Expr&) { return true; });
}

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_REWRITES_FLATTEN_H_
