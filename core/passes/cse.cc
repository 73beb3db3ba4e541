// Replaces a statement by an equal one that has run on every path to it.
//
//   %a = add(%x, %y)    %b = add(%y, %x)    %c = mul(%a, %b)    ->    %c = mul(%a, %a)

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ir/builder.h"
#include "core/passes/passes.h"
#include "core/passes/rewrites/blocks.h"
#include "core/passes/rewrites/dominator_walk.h"
#include "core/passes/rewrites/forwarding_guard.h"
#include "core/passes/rewrites/same_statement.h"

namespace kiln::core {
namespace {

// For one function's or kernel's body. A kernel computes for itself what it would otherwise have to
// be passed.
class StatementMerger {
 public:
  StatementMerger(Fusion& fusion, const ForwardingGuard& guard) : fusion_(fusion), guard_(guard) {}

  bool Run(BodyId body) {
    bool changed = false;
    std::vector<size_t> marks;
    const auto enter = [&](BlockId block) {
      marks.push_back(added_.size());
      for (const ExprId id : fusion_.Exprs(block)) changed |= Visit(id);
    };
    const auto leave = [&] {
      for (; added_.size() > marks.back(); added_.pop_back())
        available_.erase(KeyOf(added_.back()));
      marks.pop_back();
    };
    WalkDominatorTree(fusion_, body, enter, leave);
    return changed;
  }

 private:
  // With the block in which it must be found, if any.
  using Key = std::pair<StatementKey, BlockId>;

  Key KeyOf(ExprId id) const {
    const Expr& expr = fusion_[id];
    StatementKey::Operands operands;
    for (const ValueId operand : expr.operands)
      operands.push_back(OperandKey::Of(fusion_, operand));
    // A view is free to repeat, but takes memory to keep from one block to another.
    const bool is_local = Has(expr.op, kView) && !fusion_.type(expr.result()).is_scalar();
    return {{fusion_, expr, std::move(operands)}, is_local ? expr.block : BlockId()};
  }

  bool Visit(ExprId id) {
    const Expr& expr = fusion_[id];
    bool changed = false;
    for (const BodyId body : expr.bodies) {
      changed |=
          Has(expr.op, kPerElementBody) ? StatementMerger(fusion_, guard_).Run(body) : Run(body);
    }
    const auto may_forward = [&](ValueId result) { return guard_.MayForward(fusion_, result); };
    if (!expr.bodies.empty() || Has(expr.op, kEffect | kInPlace | kControl | kTerminator) ||
        !std::ranges::all_of(expr.results, may_forward)) {
      return changed;
    }
    const auto [earlier, is_new] = available_.try_emplace(KeyOf(id), id);
    if (is_new) {
      added_.push_back(id);
      return false;
    }
    for (size_t i = 0; i < expr.results.size(); ++i)
      Replace(fusion_, expr.results[i], fusion_[earlier->second].results[i]);
    fusion_.Erase(id);
    return true;
  }

  Fusion& fusion_;
  const ForwardingGuard& guard_;
  absl::flat_hash_map<Key, ExprId> available_;
  std::vector<ExprId> added_;
};

absl::StatusOr<bool> EliminateCommonStatements(Module& module, PassContext& /*context*/) {
  bool changed = OrderGraphs(module);
  const ForwardingGuard guard(module);
  for (Fusion* function : module.functions())
    changed |= StatementMerger(*function, guard).Run(function->body());
  return changed;
}

}  // namespace

const Pass kCsePass = {
    .name = "cse",
    .summary = "Replaces a statement by an equal one that has already run",
    .required = {Property::kShapesKnown},
    .run = EliminateCommonStatements,
};

}  // namespace kiln::core
