#include "core/passes/rewrites/dead_code.h"

#include <algorithm>
#include <vector>

#include "core/interp/strong_liveness.h"
#include "core/ir/effects.h"
#include "core/ir/walk.h"
#include "core/passes/rewrites/blocks.h"
#include "core/passes/rewrites/junctions.h"

namespace kiln::core {
namespace {

void LeaveRequirements(const Module& module, Fusion& function, const std::vector<ExprId>& exprs,
                       StrongLiveness& liveness) {
  for (const ExprId id : exprs) {
    if (liveness.IsLive(id)) continue;
    for (const Obligation& obligation : OpenObligations(module, function, function[id])) {
      Builder builder = Builder::Before(function, id);
      AddRequirement(builder, obligation);
      liveness.Keep(function[id].previous);
    }
  }
}

bool Sweep(Fusion& function, const StrongLiveness& liveness) {
  const auto is_dead = [&](ValueId value) { return !liveness.IsLive(value); };
  std::vector<ValueId> dead;
  for (Junction& junction : FindJunctions(function)) junction.Drop(function, is_dead, dead);
  bool changed = !dead.empty();
  Walk(function, function.body(), [&](ExprId id) {
    if (liveness.IsLive(id)) return;
    dead.insert(dead.end(), function[id].results.begin(), function[id].results.end());
    function.RemoveExpr(id);
    changed = true;
  });
  RemoveValues(function, dead);
  return changed;
}

}  // namespace

bool DeadCodeRemover::HasEffect(const Fusion& function, const Expr& expr) const {
  if (expr.op == Op::kCall) return !without_effects_.contains(module_.Callee(expr));
  // These live and die with their network.
  if (expr.op == Op::kEdge || expr.op == Op::kNode) return false;
  return HasSideEffect(function, expr);
}

bool DeadCodeRemover::Run(Fusion& function) {
  bool changed = RemoveUnreachableBlocks(function);
  StrongLiveness liveness(function);
  const std::vector<ExprId> exprs = function.All<Expr>();
  bool has_effects = false;
  for (const ExprId id : exprs) {
    const bool has_effect = HasEffect(function, function[id]);
    has_effects |= has_effect;
    if (has_effect || function[id].op == Op::kReturn) liveness.Keep(id);
  }
  const auto has_obligations = [&](ExprId id) {
    return !OpenObligations(module_, function, function[id]).empty();
  };
  const bool may_be_called = !entry_points_.contains(function.name());
  if (may_be_called && !has_effects && std::ranges::none_of(exprs, has_obligations)) {
    without_effects_.insert(&function);
  }
  LeaveRequirements(module_, function, exprs, liveness);
  changed |= Sweep(function, liveness);
  return changed;
}

}  // namespace kiln::core
