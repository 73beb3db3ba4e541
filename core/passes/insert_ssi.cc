// Gives each integer that a branch tests a new name on either side, to which analysis can attach
// what the outcome implies.
//
//   %c = lt(%i, 10)                 %c = lt(%i, 10)
//   cond_br %c, ^a, ^b        ->    cond_br %c, ^a(%i), ^b
//   ^a: neg(%i)                     ^a(%i.1: ssi<i64>): neg(%i.1)
//
// An `if` passes it to its arms in the same way. An argument that it reaches already becomes SSI.

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/ir/effects.h"
#include "core/ir/forwarding.h"
#include "core/ir/symbols.h"
#include "core/ir/walk.h"
#include "core/passes/passes.h"
#include "core/passes/rewrites/blocks.h"
#include "core/passes/rewrites/dominator_walk.h"
#include "core/passes/rewrites/forwarding_guard.h"
#include "core/passes/rewrites/junctions.h"

namespace kiln::core {
namespace {

// The scalar integers that `condition` compares, through `and`, `or` and `not`.
Values ComparedBy(const Fusion& fusion, ValueId condition) {
  constexpr size_t kMostVisited = 32;
  Values compared;
  Values conditions = {condition};
  for (size_t i = 0; i < std::min(conditions.size(), kMostVisited); ++i) {
    const Expr* test = fusion.definition(conditions[i]);
    if (!test) continue;
    if (test->op == Op::kAnd || test->op == Op::kOr || test->op == Op::kNot) {
      conditions.insert(conditions.end(), test->operands.begin(), test->operands.end());
    } else if (Has(test->op, kComparison) && IsInteger(fusion.type(test->operands[0]).dtype)) {
      for (const ValueId operand : test->operands) {
        if (!ScalarConstant(fusion, operand) && std::ranges::count(compared, operand) == 0)
          compared.push_back(operand);
      }
    }
  }
  return compared;
}

class SsiInserter {
 public:
  SsiInserter(Fusion& fusion, const std::optional<Buffers>& buffers) : fusion_(fusion) {
    const std::vector<ExprId> exprs = fusion.All<Expr>();
    const bool has_calls =
        std::ranges::any_of(exprs, [&](ExprId id) { return fusion[id].op == Op::kCall; });
    // A call may need to see which extent its argument is.
    const auto must_stay = [&](ValueId value) {
      return (buffers && buffers->IsWritten(value)) || (has_calls && AsExtent(fusion, value));
    };
    for (const ExprId id : exprs) {
      const Expr& expr = fusion[id];
      const bool tests = expr.op == Op::kCondBr || expr.op == Op::kCondition ||
                         (expr.op == Op::kIf && IsPlainControl(fusion, expr));
      if (!tests) continue;
      Values compared = ComparedBy(fusion, expr.operands[0]);
      compared.erase(std::ranges::remove_if(compared, must_stay).begin(), compared.end());
      if (!compared.empty()) tested_[id] = std::move(compared);
    }
  }

  bool Run() {
    if (tested_.empty()) return false;
    VisitBody(fusion_.body());
    // Innermost first, since an argument may only have been passed on.
    const auto is_unused = [&](ValueId value) {
      return added_.contains(value) && fusion_[value].uses.empty();
    };
    std::vector<ValueId> unused;
    for (Junction& junction : widened_ | std::views::reverse)
      junction.Drop(fusion_, is_unused, unused);
    RemoveValues(fusion_, unused);
    return retyped_ || unused.size() != added_.size();
  }

 private:
  using Renaming = std::pair<ValueId, ValueId>;  // A value, and its name from here on.

  ValueId NameOf(ValueId value) const {
    const auto found = names_.find(value);
    return found == names_.end() ? value : found->second;
  }

  void VisitBody(BodyId body) {
    if (fusion_[body].kind == BodyKind::kUngraph) return;
    const absl::flat_hash_map<BlockId, size_t> edges = CountEdges(fusion_, body);
    std::vector<std::vector<Renaming>> shadowed;
    const auto enter = [&](BlockId block) {
      shadowed.push_back(std::move(on_entry_[block]));
      for (auto& [value, name] : shadowed.back())
        name = std::exchange(names_.try_emplace(value, value).first->second, name);
      for (ExprId at = fusion_[block].first; at; at = fusion_[at].next) Visit(at, edges);
    };
    const auto leave = [&] {
      for (const auto& [value, name] : shadowed.back()) names_[value] = name;
      shadowed.pop_back();
    };
    WalkDominatorTree(fusion_, body, enter, leave);
  }

  void Visit(ExprId id, const absl::flat_hash_map<BlockId, size_t>& edges) {
    const Expr& expr = fusion_[id];
    for (size_t i = 0; i < expr.operands.size(); ++i) {
      if (const ValueId name = NameOf(expr.operands[i]); name != expr.operands[i])
        fusion_.SetOperand(id, i, name);
    }
    if (const auto tested = tested_.find(id); tested != tested_.end()) {
      MarkReceivers(id, tested->second);
      if (expr.op == Op::kIf) {
        Junction arms = {{{id}}, {}, {}, expr.operands.size() - 1};
        for (const BodyId body : expr.bodies) arms.blocks.push_back(fusion_[body].entry());
        Widen(std::move(arms), tested->second);
      }
      for (size_t i = 0; i < expr.successors.size(); ++i) {
        const auto [target, count] = expr.successors[i];
        if (edges.at(target) == 1) Widen({{{id, i}}, {target}, {}, count}, tested->second);
      }
    }
    for (const BodyId body : expr.bodies) VisitBody(body);
  }

  void MarkReceivers(ExprId branch, const Values& tested) {
    ForEachForward(fusion_, branch, [&](size_t operand, ValueId receiver) {
      const auto is_passed = [&](ValueId value) {
        return NameOf(value) == fusion_[branch].operands[operand];
      };
      Type type = fusion_.type(receiver);
      if (std::ranges::none_of(tested, is_passed) || std::exchange(type.ssi, true)) return;
      fusion_.SetType(receiver, std::move(type));
      retyped_ = true;
    });
  }

  // Makes a junction's one sender pass each tested value, and its blocks use what they receive.
  void Widen(Junction junction, const Values& tested) {
    for (const ValueId value : tested) {
      size_t column = 0;
      while (column < junction.width && junction.senders[0].Sent(fusion_, column) != NameOf(value))
        ++column;
      if (column == junction.width) AddColumn(junction, NameOf(value));
      const Values receivers = junction.Receivers(fusion_, column);
      for (size_t i = 0; i < receivers.size(); ++i)
        on_entry_[junction.blocks[i]].emplace_back(value, receivers[i]);
    }
    widened_.push_back(std::move(junction));
  }

  void AddColumn(Junction& junction, ValueId source) {
    const auto [id, successor] = junction.senders[0];
    Values operands = fusion_[id].operands;
    auto successors = fusion_[id].successors;
    operands.insert(operands.begin() + fusion_[id].FirstArgument(successor + 1), source);
    if (!successors.empty()) ++successors[successor].argument_count;
    fusion_.SetOperands(id, std::move(operands), successors);
    for (const BlockId block : junction.blocks) {
      const Value& model = fusion_[source];
      const ValueId argument =
          fusion_.AddValue({.dtype = model.type.dtype, .ssi = true}, model.name, model.location);
      fusion_.AddArgument(block, argument);
      added_.insert(argument);
    }
    ++junction.width;
  }

  Fusion& fusion_;
  absl::flat_hash_map<ExprId, Values> tested_;  // By their first names.
  absl::flat_hash_map<ValueId, ValueId> names_;
  absl::flat_hash_map<BlockId, std::vector<Renaming>> on_entry_;
  std::vector<Junction> widened_;
  absl::flat_hash_set<ValueId> added_;
  bool retyped_ = false;
};

absl::StatusOr<bool> InsertSsi(Module& module, PassContext& /*context*/) {
  bool changed = OrderGraphs(module);
  const std::optional<Buffers> buffers = BuffersIfWritten(module);
  for (Fusion* function : module.functions()) changed |= SsiInserter(*function, buffers).Run();
  return changed;
}

}  // namespace

const Pass kInsertSsiPass = {
    .name = "insert-ssi",
    .summary = "Adds SSI arguments where a branch tests an integer",
    .invalidated = {Property::kFactsAttached},
    .run = InsertSsi,
};

}  // namespace kiln::core
