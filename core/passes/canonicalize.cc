// Simplifies control flow and the values that it carries. rewrites/ has each step.

#include <optional>
#include <vector>

#include "core/passes/passes.h"
#include "core/passes/rewrites/blocks.h"
#include "core/passes/rewrites/dead_code.h"
#include "core/passes/rewrites/rewrites.h"

namespace kiln::core {
namespace {

// A round is linear and settles whole chains, so few programs need more than three. The bound keeps
// one that was built to need a round for each block from taking quadratic time.
constexpr int kMostRounds = 16;

bool IsStraightLine(const Fusion& function) {
  return function[function.body()].kind == BodyKind::kBlock && function.All<Body>().size() == 1;
}

bool SimplifyControl(Fusion& function, const ForwardingGuard& guard, DeadCodeRemover& dead_code) {
  bool changed = FoldDecidedBranches(function, guard);
  changed |= SpliceBlocks(function);
  changed |= ForwardInvariants(function, guard);
  changed |= MergeTwins(function, guard);
  // Before the next two, which must know which SSI values are live.
  changed |= dead_code.Run(function);
  const bool merged = MergeIdenticalBlocks(function);
  if (merged) SpliceBlocks(function);
  const bool selected = TurnBranchesIntoSelects(function, guard);
  if (selected) SpliceBlocks(function);
  return changed || merged || selected;
}

absl::StatusOr<bool> Canonicalize(Module& module, PassContext& /*context*/) {
  bool changed = OrderGraphs(module);
  DeadCodeRemover dead_code(module);
  std::vector<Fusion*> unsettled = module.CalleesFirst();
  for (int round = 0; round < kMostRounds && !unsettled.empty(); ++round) {
    std::optional<ForwardingGuard> guard;
    std::erase_if(unsettled, [&](Fusion* function) {
      if (IsStraightLine(*function)) {
        changed |= dead_code.Run(*function);
        return true;
      }
      if (!guard) guard.emplace(module);
      const bool simplified = SimplifyControl(*function, *guard, dead_code);
      changed |= simplified;
      return !simplified;
    });
  }
  if (changed) RelaxOutParameters(module);
  return changed;
}

}  // namespace

const Pass kCanonicalizePass = {
    .name = "canonicalize",
    .summary = "Simplifies branches, loops and the values that they carry",
    .required = {Property::kShapesKnown},
    .run = Canonicalize,
};

}  // namespace kiln::core
