// Orders digraphs, and turns `region`, `if`, `for` and `while` into blocks and branches of the
// enclosing function or kernel body.

#include "core/passes/passes.h"
#include "core/passes/rewrites/blocks.h"
#include "core/passes/rewrites/flatten.h"
#include "core/passes/rewrites/forwarding_guard.h"

namespace kiln::core {
namespace {

absl::StatusOr<bool> FlattenControl(Module& module, PassContext& /*context*/) {
  bool changed = OrderGraphs(module);
  for (Fusion* function : module.functions()) {
    changed |= FlattenAll(*function);
    changed |= SpliceBlocks(*function);
  }
  if (changed) RelaxOutParameters(module);
  return changed;
}

}  // namespace

const Pass kFlattenControlPass = {
    .name = "flatten-control",
    .summary = "Turns digraphs, region, if, for and while into blocks and branches",
    .required = {Property::kShapesKnown, Property::kNoNetworks},
    .produced = {Property::kFlatControl},
    .invalidated = {Property::kFactsAttached},
    .run = FlattenControl,
};

}  // namespace kiln::core
