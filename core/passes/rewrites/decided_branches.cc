#include <algorithm>
#include <optional>
#include <vector>

#include "core/ir/effects.h"
#include "core/ir/symbols.h"
#include "core/ir/walk.h"
#include "core/passes/rewrites/flatten.h"
#include "core/passes/rewrites/rewrites.h"

namespace kiln::core {
namespace {

std::optional<bool> KnownOutcome(const Fusion& fusion, ValueId condition) {
  if (const std::optional<Element> constant = ScalarConstant(fusion, condition))
    return *constant != 0;
  // Inlining leaves these: a test of an extent that has become a number.
  const Expr* test = fusion.definition(condition);
  if (!test || !Has(test->op, kComparison)) return std::nullopt;
  const auto number = [&](size_t i) {
    return AsExtent(fusion, test->operands[i]).value_or(Extent::Unknown()).constant();
  };
  const std::optional<int64_t> left = number(0);
  const std::optional<int64_t> right = left ? number(1) : std::nullopt;
  if (!left || !right) return std::nullopt;
  return CompareWithZero(Interval::Exactly(absl::int128(*left) - *right), ComparisonOf(test->op));
}

// Whether flattening a statement would leave no choice and no loop, or cut off what follows it.
bool IsDecided(const Fusion& fusion, const Expr& expr) {
  const auto all_exits = [&](BodyId body, auto holds) {
    return std::ranges::all_of(ExitsOf(fusion, body), holds);
  };
  if (expr.op == Op::kWhile) {
    return all_exits(expr.bodies[0], [&](ExprId exit) {
      return KnownOutcome(fusion, fusion[exit].operands[0]) == false;
    });
  }
  if (expr.op != Op::kIf) return expr.op == Op::kRegion;
  const auto never_yields = [&](BodyId body) { return ExitsOf(fusion, body).empty(); };
  return KnownOutcome(fusion, expr.operands[0]).has_value() ||
         (expr.bodies.size() == 2 && std::ranges::all_of(expr.bodies, never_yields));
}

bool MakesNoTrip(const Fusion& fusion, const Expr& loop) {
  int64_t bounds[3];
  for (size_t i = 0; i < 3; ++i) {
    const std::optional<Element> constant = ScalarConstant(fusion, loop.operands[i]);
    if (!constant) return false;
    bounds[i] = static_cast<int64_t>(*constant);
  }
  const auto [start, stop, step] = bounds;
  return step > 0 ? start >= stop : step < 0 && start <= stop;
}

bool FoldLoop(Fusion& fusion, ExprId id, const ForwardingGuard& guard) {
  const Expr& loop = fusion[id];
  const auto may_forward = [&](ValueId result) { return guard.MayForward(fusion, result); };
  if (!MakesNoTrip(fusion, loop) || !std::ranges::all_of(loop.results, may_forward)) return false;
  const ValueSpan initial = ValueSpan(loop.operands).last(loop.results.size());
  for (size_t i = 0; i < initial.size(); ++i) {
    Replace(fusion, loop.results[i], Builder::Before(fusion, id).Materialize(initial[i]));
  }
  fusion.Erase(id);
  return true;
}

bool FoldBranch(Fusion& fusion, ExprId id) {
  const Expr& branch = fusion[id];
  std::optional<bool> outcome = KnownOutcome(fusion, branch.operands[0]);
  const BlockId first = branch.successors[0].block;
  if (first == branch.successors[1].block &&
      std::ranges::equal(branch.Arguments(0), branch.Arguments(1)) &&
      std::ranges::none_of(fusion[first].arguments,
                           [&](ValueId value) { return IsLiveSsi(fusion, value); })) {
    outcome = true;
  }
  if (!outcome) return false;
  const size_t taken = *outcome ? 0 : 1;
  const ValueSpan passed = branch.Arguments(taken);
  Builder::Before(fusion, id)
      .Branch({branch.successors[taken].block, {passed.begin(), passed.end()}});
  fusion.RemoveExpr(id);
  return true;
}

}  // namespace

bool FoldDecidedBranches(Fusion& fusion, const ForwardingGuard& guard) {
  bool changed = FlattenWhere(fusion, [&](const Expr& expr) { return IsDecided(fusion, expr); });
  Walk(fusion, fusion.body(), [&](ExprId id) {
    if (fusion[id].op == Op::kCondBr) {
      changed |= FoldBranch(fusion, id);
    } else if (fusion[id].op == Op::kFor) {
      changed |= FoldLoop(fusion, id, guard);
    }
  });
  return changed;
}

}  // namespace kiln::core
