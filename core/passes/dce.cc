#include "core/passes/passes.h"
#include "core/passes/rewrites/dead_code.h"

namespace kiln::core {
namespace {

absl::StatusOr<bool> EliminateDeadCode(Module& module, PassContext& /*context*/) {
  DeadCodeRemover remover(module);
  bool changed = false;
  for (Fusion* function : module.CalleesFirst()) changed |= remover.Run(*function);
  return changed;
}

}  // namespace

const Pass kDcePass = {
    .name = "dce",
    .summary = "Removes the statements, arguments and blocks that nothing needs",
    .required = {Property::kShapesKnown},
    .run = EliminateDeadCode,
};

}  // namespace kiln::core
