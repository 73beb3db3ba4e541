// Gives each flat matrix two axes, [..., cols, rows], and turns the matrix ops into plain ones.
// Column-major data in that order is the transposed matrix, so a product swaps its operands.
//
//   %c = matrix.multiply(%a, %b,              %0 = reshape(%a) : f32[3, 2]
//            rows=2, inner=3, cols=4)   ->    %1 = reshape(%b) : f32[4, 3]
//   %d = neg(%c) : f32[8]                     %c = matmul(%1, %0) : f32[4, 2]
//   return %d                                 %d = neg(%c) : f32[4, 2]
//                                             %2 = reshape(%d) : f32[8]
//                                             return %2

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/ir/buffers.h"
#include "core/ir/builder.h"
#include "core/ir/forwarding.h"
#include "core/ir/walk.h"
#include "core/passes/matrix_cost.h"
#include "core/passes/matrix_shapes.h"
#include "core/passes/matrix_transposes.h"
#include "core/passes/passes.h"
#include "core/passes/shape_links.h"
#include "core/support/limits.h"

namespace kiln::core {
namespace {

Shape WithTwoAxes(Shape flat, const MatrixShape& matrix) {
  flat.back() = matrix.cols;
  flat.emplace_back(matrix.rows);
  return flat;
}

bool CheckMatrixRanks(const Fusion& function, Diagnostics& diagnostics) {
  const size_t errors = diagnostics.error_count();
  for (const ExprId id : function.All<Expr>()) {
    const Expr& expr = function[id];
    if (!IsMatrixOp(expr.op) || function.type(expr.result()).rank() < kMaxRank) continue;
    diagnostics.Error(Code::kLimitExceeded, expr.location,
                      absl::StrFormat("a matrix takes two of a tensor's %d axes, so its batch can "
                                      "have at most %d",
                                      kMaxRank, kMaxRank - 2));
  }
  return diagnostics.error_count() == errors;
}

class MatrixLowering {
 public:
  MatrixLowering(Fusion& function, const Buffers& buffers)
      : function_(function), buffers_(buffers) {}

  MatrixStatements Run(const MatrixShapes& shapes) && {
    for (const auto& [value, matrix] : shapes) {
      if (MustStayFlat(value)) continue;
      Type type = function_.type(value);
      flat_shapes_[value] = std::exchange(type.shape, WithTwoAxes(type.shape, matrix));
      function_.SetType(value, std::move(type));
    }
    Walk(function_, function_.body(), [&](ExprId id) {
      ReshapeOperands(id);
      if (IsMatrixOp(function_[id].op)) {
        statements_.insert(ToPlainOp(id));
      } else if (PreservesShape(function_[id].op) &&
                 flat_shapes_.contains(function_[id].result())) {
        statements_.insert(id);
      }
    });
    return std::move(statements_);
  }

 private:
  // A `reshape` makes a new value, so a buffer cannot pass through one; nor can an ungraph hold
  // one.
  bool MustStayFlat(ValueId value) const {
    const Value& defined = function_[value];
    const ExprId owner =
        defined.definition ? defined.definition : OwnerOf(function_, defined.argument_of);
    if (defined.definition && !Has(function_[owner].op, kControl)) return false;
    const auto is_ungraph = [&](BodyId body) { return function_[body].kind == BodyKind::kUngraph; };
    return buffers_.IsWritten(value) ||
           (owner && std::ranges::any_of(function_[owner].bodies, is_ungraph));
  }

  const Shape& FlatShapeOf(ValueId value) const {
    const auto found = flat_shapes_.find(value);
    return found == flat_shapes_.end() ? function_.type(value).shape : found->second;
  }

  void ReshapeOperands(ExprId id) {
    const Expr& expr = function_[id];
    // The value whose axes each operand must have. Without one, it is flat as before.
    Values models(expr.operands.size(), PreservesShape(expr.op) ? expr.result() : ValueId());
    ForEachForward(function_, id, [&](size_t operand, ValueId to) { models[operand] = to; });

    Builder build = Builder::Before(function_, id);
    for (size_t i = 0; i < expr.operands.size(); ++i) {
      const ValueId value = expr.operands[i];
      if (function_.type(value).is_scalar()) continue;
      Shape wanted = FlatShapeOf(value);
      if (const std::optional<MatrixShape> stated = StatedShape(function_, id, i)) {
        wanted = WithTwoAxes(std::move(wanted), *stated);
      } else if (flat_shapes_.contains(models[i])) {
        const Shape& model = function_.type(models[i]).shape;
        wanted = WithTwoAxes(std::move(wanted),
                             {.rows = model.back().offset(), .cols = model.end()[-2].offset()});
      }
      function_.SetOperand(id, i, build.Reshape(value, std::move(wanted)));
    }
  }

  ExprId ToPlainOp(ExprId id) {
    Expr expr = function_[id];
    expr.attributes.clear();
    if (expr.op == Op::kMatrixMultiply) {
      expr.op = Op::kMatmul;
      std::ranges::reverse(expr.operands);
      expr.operand_locations.clear();
    } else if (expr.op == Op::kMatrixTranspose) {
      expr.op = Op::kTranspose;
      expr.attributes = {{attr::kPerm, SwapLastTwoAxes(function_.type(expr.result()).rank())}};
    } else {
      expr.op = expr.op == Op::kMatrixLoad ? Op::kLoadTile : Op::kStoreTile;
    }
    const InsertionPoint where{expr.block, expr.next};
    function_.RemoveExpr(id);
    return function_.AddExpr(std::move(expr), where);
  }

  Fusion& function_;
  const Buffers& buffers_;
  absl::flat_hash_map<ValueId, Shape> flat_shapes_;  // Of the values that now have two axes.
  MatrixStatements statements_;
};

absl::StatusOr<bool> LowerMatrices(Module& module, PassContext& context) {
  std::optional<Buffers> buffers;
  for (Fusion* function : module.functions()) {
    if (!HasMatrixOps(*function) || !CheckMatrixRanks(*function, context.diagnostics)) continue;
    if (!buffers) buffers.emplace(module);
    MatrixStatements statements =
        MatrixLowering(*function, *buffers).Run(FindMatrixShapes(*function, context.diagnostics));
    MinimizeTransposes(*function, statements);
    if (context.remarks) RemarkOnMatrixCosts(*function, statements, context.diagnostics);
  }
  return buffers.has_value();
}

}  // namespace

const Pass kLowerMatrixPass = {
    .name = "lower-matrix",
    .summary = "Gives flat matrices two axes, and turns matrix ops into plain ones",
    .required = {Property::kShapesKnown},
    .produced = {Property::kNoMatrixOps},
    .invalidated = {Property::kFactsAttached},
    .run = LowerMatrices,
};

}  // namespace kiln::core
