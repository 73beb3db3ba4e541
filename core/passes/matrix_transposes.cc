// Any elementwise op or product can be flipped: computed on transposed operands, and transposed
// back. Statements that have one user form trees, on which one sweep up and one down find the
// flips that leave the cheapest transposes once pairs have cancelled.

#include "core/passes/matrix_transposes.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
#include "core/ir/walk.h"

namespace kiln::core {
namespace {

class TransposeMinimizer {
 public:
  TransposeMinimizer(Fusion& function, MatrixStatements& statements)
      : function_(function), statements_(statements) {}

  void Run() {
    Cancel();
    const std::vector<ExprId> order = ProducersFirst();
    for (const ExprId id : order) costs_[id] = Estimate(function_[id]);
    for (const ExprId id : order | std::views::reverse) Decide(id);
    for (const ExprId id : order) {
      if (flipped_.at(id) && function_[id].op != Op::kTranspose) Flip(id);
    }
    Cancel();
  }

 private:
  // A flip costs a little, so that a statement stays as written unless there is a gain.
  static constexpr int64_t kFlip = 1;
  static constexpr int64_t kFoldedTranspose = int64_t{1} << 16;
  static constexpr int64_t kTranspose = 4 * kFoldedTranspose;
  static constexpr int64_t kImpossible = int64_t{1} << 60;

  // Of computing a value as it is [0], and of computing its transpose in its place [1].
  using Costs = std::array<int64_t, 2>;

  bool IsTranspose(ExprId id) const {
    return statements_.contains(id) && function_[id].op == Op::kTranspose;
  }

  std::vector<ExprId> ProducersFirst() const {
    std::vector<ExprId> order;
    for (const BodyId body : AllBodies(function_)) {
      const bool is_graph = IsGraph(function_[body].kind);
      for (const BlockId block : function_[body].blocks) {
        for (const ExprId id :
             is_graph ? DependencyOrder(function_, block).exprs : function_.Exprs(block)) {
          const bool is_tile =
              function_[id].op == Op::kLoadTile || function_[id].op == Op::kStoreTile;
          if (statements_.contains(id) && !is_tile) order.push_back(id);
        }
      }
    }
    return order;
  }

  Values MatrixOperands(const Expr& expr) const {
    Values matrices;
    for (const ValueId value : expr.operands) {
      if (!function_.type(value).is_scalar() && std::ranges::count(matrices, value) == 0) {
        matrices.push_back(value);
      }
    }
    return matrices;
  }

  // Whether `value` is made for this statement alone. Nothing moves between blocks, or into a loop.
  bool BelongsTo(ValueId value, const Expr& user) const {
    const ExprId definition = function_[value].definition;
    return costs_.contains(definition) && function_[definition].block == user.block &&
           std::cmp_equal(function_[value].uses.size(), std::ranges::count(user.operands, value));
  }

  Costs CostsOf(ValueId value, const Expr& user) const {
    const ExprId definition = function_[value].definition;
    if (BelongsTo(value, user)) return costs_.at(definition);
    return {0, IsTranspose(definition) ? 0 : kImpossible};
  }

  static int64_t CostOfTransposeInto(const Expr& user) {
    return user.op == Op::kMatmul ? kFoldedTranspose : kTranspose;
  }

  Costs Estimate(const Expr& expr) const {
    if (expr.op == Op::kTranspose) {
      const Costs operand = CostsOf(expr.operands[0], expr);
      return {operand[1], operand[0]};
    }
    Costs total = {0, kFlip};
    for (const ValueId value : MatrixOperands(expr)) {
      const Costs operand = CostsOf(value, expr);
      total[0] += std::min(operand[0], operand[1] + CostOfTransposeInto(expr));
      total[1] += std::min(operand[1], operand[0] + CostOfTransposeInto(expr));
    }
    return total;
  }

  // Whether to flip a statement whose user wants it flipped or not, or else pays for a transpose.
  static bool ShouldFlip(const Costs& costs, bool wanted, int64_t transpose) {
    return costs[wanted ? 0 : 1] + transpose < costs[wanted ? 1 : 0] ? !wanted : wanted;
  }

  void Decide(ExprId id) {
    const Expr& expr = function_[id];
    // The root of a tree must give what it gave before.
    const bool flipped =
        flipped_.try_emplace(id, ShouldFlip(costs_.at(id), false, kTranspose)).first->second;
    for (const ValueId value : MatrixOperands(expr)) {
      if (!BelongsTo(value, expr)) continue;
      flipped_[function_[value].definition] =
          expr.op == Op::kTranspose
              ? !flipped
              : ShouldFlip(CostsOf(value, expr), flipped, CostOfTransposeInto(expr));
    }
  }

  ValueId AddTranspose(Builder& build, ValueId value, ValueId result = {}) {
    const Integers perm = SwapLastTwoAxes(function_.type(value).rank());
    if (!result) result = AddFlippedValue(value);
    statements_.insert(build.Add({Op::kTranspose, {value}, {{attr::kPerm, perm}}, {result}}));
    return result;
  }

  ValueId AddFlippedValue(ValueId value) {
    Type type = function_.type(value).Plain();
    std::swap(type.shape.end()[-1], type.shape.end()[-2]);
    return function_.AddValue(std::move(type));
  }

  void Flip(ExprId id) {
    Expr expr = function_[id];
    const ValueId result = expr.result();
    Builder build(function_, {expr.block, expr.next}, expr.location);
    statements_.erase(id);
    function_.RemoveExpr(id);
    for (const ValueId value : MatrixOperands(expr)) {
      std::ranges::replace(expr.operands, value, AddTranspose(build, value));
    }
    if (expr.op == Op::kMatmul) std::ranges::reverse(expr.operands);
    const ValueId flipped = expr.results.front() = AddFlippedValue(result);
    statements_.insert(build.Add(std::move(expr)));
    AddTranspose(build, flipped, result);
  }

  void Erase(ExprId id) {
    statements_.erase(id);
    function_.Erase(id);
  }

  void Cancel() {
    std::vector<ExprId> transposes;
    Walk(function_, function_.body(), [&](ExprId id) {
      if (!IsTranspose(id)) return;
      const ExprId inner = function_[function_[id].operands[0]].definition;
      if (!IsTranspose(inner)) return transposes.push_back(id);
      Replace(function_, function_[id].result(), function_[inner].operands[0]);
      Erase(id);
    });
    for (const ExprId id : transposes) {
      const Value& result = function_[function_[id].result()];
      if (!result.uses.empty()) continue;
      Replace(function_, function_[id].result(), function_[id].operands[0]);  // Only for its name.
      Erase(id);
    }
  }

  Fusion& function_;
  MatrixStatements& statements_;
  absl::flat_hash_map<ExprId, Costs> costs_;
  absl::flat_hash_map<ExprId, bool> flipped_;
};

}  // namespace

Integers SwapLastTwoAxes(size_t rank) {
  Integers perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm[rank - 1], perm[rank - 2]);
  return perm;
}

void MinimizeTransposes(Fusion& function, MatrixStatements& statements) {
  TransposeMinimizer(function, statements).Run();
}

}  // namespace kiln::core
