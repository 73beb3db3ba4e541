#include "core/passes/matrix_cost.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/ir/walk.h"
#include "core/support/union_find.h"

namespace kiln::core {
namespace {

class MatrixCostCounter {
 public:
  MatrixCostCounter(const Fusion& function, const MatrixStatements& statements)
      : function_(function), statements_(statements) {}

  void Run(Diagnostics& diagnostics) {
    std::vector<ExprId> exprs;
    UnionFind<ExprId> groups;
    Walk(function_, function_.body(), [&](ExprId id) {
      if (!statements_.contains(id)) return;
      exprs.push_back(id);
      for (const ValueId source : SourcesOf(id)) {
        if (IsComputed(source)) groups.Join(id, function_[source].definition);
      }
    });
    std::map<ExprId, Cost> costs;
    for (const ExprId id : exprs) Count(id, costs[groups.Find(id)]);
    for (const auto& [group, cost] : costs) {
      diagnostics.Remark(
          Code::kMatrixCost, cost.location,
          absl::StrFormat("matrix expression: %s loads, %s stores, %s multiply-adds, %s other "
                          "operations, %s outside a product",
                          cost.loads.ToString(), cost.stores.ToString(),
                          cost.multiply_adds.ToString(), cost.others.ToString(),
                          Plural(cost.transposes, "transpose")));
    }
  }

 private:
  struct Cost {
    Location location;  // Of the last statement.
    std::set<ValueId> inputs;
    Extent loads, stores, multiply_adds, others;
    size_t transposes = 0;
  };

  Extent SizeOf(ValueId value) const { return function_.type(value).element_count(); }

  bool IsComputed(ValueId value) const {
    return statements_.contains(function_[value].definition) &&
           function_.definition(value)->op != Op::kStoreTile;
  }

  bool ReadsMatrix(Use use) const {
    const Expr& expr = function_[use.expr];
    const bool is_buffer =
        use.operand == 0 && (expr.op == Op::kLoadTile || expr.op == Op::kStoreTile);
    return statements_.contains(use.expr) && !is_buffer &&
           !function_.type(expr.operands[use.operand]).is_scalar();
  }

  // The matrices that a statement reads, from before any `reshape`.
  Values SourcesOf(ExprId id) const {
    Values sources;
    for (uint32_t i = 0; i < function_[id].operands.size(); ++i) {
      if (!ReadsMatrix({id, i})) continue;
      const ValueId value = function_[id].operands[i];
      const Expr* definition = function_.definition(value);
      sources.push_back(definition && definition->op == Op::kReshape ? definition->operands[0]
                                                                     : value);
    }
    return sources;
  }

  bool Escapes(ValueId value) const {
    const auto stays = [&](Use use) { return ReadsMatrix(use); };
    return std::ranges::any_of(function_[value].uses, [&](Use use) {
      const Expr& user = function_[use.expr];
      return user.op == Op::kReshape ? !std::ranges::all_of(function_[user.result()].uses, stays)
                                     : !stays(use);
    });
  }

  void Count(ExprId id, Cost& cost) const {
    const Expr& expr = function_[id];
    const Extent size = SizeOf(expr.op == Op::kStoreTile ? expr.operands[1] : expr.result());
    cost.location = expr.location;
    for (const ValueId source : SourcesOf(id)) {
      if (!IsComputed(source) && cost.inputs.insert(source).second) {
        cost.loads = cost.loads + SizeOf(source);
      }
    }
    if (expr.op == Op::kStoreTile || Escapes(expr.result())) cost.stores = cost.stores + size;
    if (expr.op == Op::kLoadTile) {
      cost.loads = cost.loads + size;
    } else if (expr.op == Op::kMatmul) {
      cost.multiply_adds =
          cost.multiply_adds + size * function_.type(expr.operands[0]).shape.back();
    } else if (expr.op == Op::kTranspose) {
      const auto is_product = [&](Use use) { return function_[use.expr].op == Op::kMatmul; };
      cost.transposes += std::ranges::all_of(function_[expr.result()].uses, is_product) ? 0 : 1;
    } else if (expr.op != Op::kStoreTile) {
      cost.others = cost.others + size;
    }
  }

  const Fusion& function_;
  const MatrixStatements& statements_;
};

}  // namespace

void RemarkOnMatrixCosts(const Fusion& function, const MatrixStatements& statements,
                         Diagnostics& diagnostics) {
  MatrixCostCounter(function, statements).Run(diagnostics);
}

}  // namespace kiln::core
