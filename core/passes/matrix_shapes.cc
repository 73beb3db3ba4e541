#include "core/passes/matrix_shapes.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "core/ir/walk.h"
#include "core/passes/shape_links.h"

namespace kiln::core {
namespace {

class MatrixShapeFinder {
 public:
  MatrixShapeFinder(const Fusion& function, Diagnostics& diagnostics)
      : function_(function), diagnostics_(diagnostics), links_(function) {}

  // Where shapes compete, a producer's wins over a user's, and then the earlier in the text.
  MatrixShapes Run() && {
    std::vector<std::pair<Use, MatrixShape>> demands;
    Walk(function_, function_.body(), [&](ExprId id) {
      const Expr& expr = function_[id];
      if (!IsMatrixOp(expr.op)) return;
      for (uint32_t i = 0; i < expr.operands.size(); ++i) {
        if (const auto shape = StatedShape(function_, id, i)) demands.push_back({{id, i}, *shape});
      }
      if (expr.op == Op::kMatrixStore) return;
      MatrixShape shape{expr.Get(attr::kRows), expr.Get(attr::kCols), id};
      if (expr.op == Op::kMatrixTranspose) std::swap(shape.rows, shape.cols);
      shapes_[expr.result()] = shape;
      Spread(expr.result(), ShapeLinks::Direction::kForward);
    });
    for (const auto& [use, shape] : demands) OfferBackward(OperandOf(use), shape);
    for (const ShapeLinks::Link& link : links_.links()) {
      if (shapes_.contains(link.to)) OfferBackward(link.from, shapes_.at(link.to));
    }

    for (const auto& [use, shape] : demands) CheckAgreement(use, shape);
    for (const ShapeLinks::Link& link : links_.links()) {
      if (shapes_.contains(link.to)) CheckAgreement(link.use, shapes_.at(link.to));
    }
    return std::move(shapes_);
  }

 private:
  ValueId OperandOf(Use use) const { return function_[use.expr].operands[use.operand]; }

  bool Offer(ValueId value, MatrixShape shape) {
    const Expr* definition = function_.definition(value);
    const bool takes_shapes =
        links_.LeadTo(value) || (definition && PreservesShape(definition->op));
    return takes_shapes && shapes_.emplace(value, shape).second;
  }

  void OfferBackward(ValueId value, MatrixShape shape) {
    if (Offer(value, shape)) Spread(value, ShapeLinks::Direction::kBothWays);
  }

  void Spread(ValueId value, ShapeLinks::Direction direction) {
    links_.Spread(value, direction,
                  [&](ValueId from, ValueId to) { return Offer(to, shapes_.at(from)); });
  }

  void CheckAgreement(Use use, const MatrixShape& wanted) {
    const auto given = shapes_.find(OperandOf(use));
    if (given == shapes_.end() || given->second.Matches(wanted)) return;
    if (!warned_.insert(use.expr).second) return;
    const auto text = [](const MatrixShape& shape) {
      return absl::StrFormat("%dx%d", shape.rows, shape.cols);
    };
    Diagnostic& warning = diagnostics_.Warning(
        Code::kMatrixShapeConflict, function_[use.expr].OperandLocation(use.operand),
        absl::StrFormat("%s is a %s matrix, but is used as %s here; its elements keep their "
                        "column-major order",
                        function_.Describe(given->first), text(given->second), text(wanted)));
    for (const MatrixShape& shape : {given->second, wanted}) {
      const Expr& origin = function_[shape.origin];
      warning.AddNote(origin.location,
                      absl::StrFormat("%s comes from this %s", text(shape), Name(origin.op)));
    }
  }

  const Fusion& function_;
  Diagnostics& diagnostics_;
  const ShapeLinks links_;
  MatrixShapes shapes_;
  absl::flat_hash_set<ExprId> warned_;
};

}  // namespace

bool IsMatrixOp(Op op) {
  return op == Op::kMatrixMultiply || op == Op::kMatrixTranspose || op == Op::kMatrixLoad ||
         op == Op::kMatrixStore;
}

bool HasMatrixOps(const Fusion& function) {
  return std::ranges::any_of(function.All<Expr>(),
                             [&](ExprId id) { return IsMatrixOp(function[id].op); });
}

std::optional<MatrixShape> StatedShape(const Fusion& function, ExprId id, size_t operand) {
  const Expr& expr = function[id];
  if (expr.op == Op::kMatrixMultiply) {
    return MatrixShape{expr.Get(operand == 0 ? attr::kRows : attr::kInner),
                       expr.Get(operand == 0 ? attr::kInner : attr::kCols), id};
  }
  if (expr.op == Op::kMatrixTranspose || (expr.op == Op::kMatrixStore && operand == 1)) {
    return MatrixShape{expr.Get(attr::kRows), expr.Get(attr::kCols), id};
  }
  return std::nullopt;
}

MatrixShapes FindMatrixShapes(const Fusion& function, Diagnostics& diagnostics) {
  return MatrixShapeFinder(function, diagnostics).Run();
}

}  // namespace kiln::core
