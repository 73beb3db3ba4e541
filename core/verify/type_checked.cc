#include "absl/strings/str_format.h"
#include "core/ir/symbols.h"
#include "core/ir/typing.h"
#include "core/verify/verifiers.h"

namespace kiln::core {
namespace {

// A literal is stored without a dtype, so the statement must give it the same one again.
void CheckLiteralOperands(const Typing& typing, Diagnostics& diagnostics) {
  const Expr& expr = typing.expr();
  for (size_t i = 0; i < expr.operands.size(); ++i) {
    if (!typing.fusion()[expr.operands[i]].literal) continue;
    if (!Has(expr.op, kTerminator) && typing.LiteralDtype(i) == typing.operand(i).dtype) continue;
    diagnostics.Error(Code::kBadLiteral, expr.OperandLocation(i),
                      absl::StrFormat("%s, which %s does not imply; make a constant",
                                      typing.DescribeOperand(i), typing.name()));
  }
}

void CheckStatementTypes(const Module& module, const Fusion& function, const Expr& expr,
                         UsedSymbolCache& callee_symbols, Diagnostics& diagnostics) {
  const bool is_internal = Has(expr.op, kInternal);
  if (is_internal && !Info(expr.op).rule) return;
  Typing typing(&module, function, expr, &diagnostics, &callee_symbols);
  if (!typing.Run()) return;
  if (!is_internal) CheckLiteralOperands(typing, diagnostics);
  for (const ValueId result : expr.results) {
    if (function.type(result).is_set()) continue;
    diagnostics.Error(Code::kMissingType, expr.location,
                      absl::StrFormat("%s has no type", function.Describe(result)));
  }
}

}  // namespace

void VerifyTypeChecked(const Module& module, Diagnostics& diagnostics) {
  UsedSymbolCache callee_symbols;
  for (const Fusion* function : module.functions()) {
    const std::vector<ExprId> exprs = function->All<Expr>();
    // Rules look at the statements around their own, so all must have their form first.
    bool well_formed = true;
    for (const ExprId id : exprs) {
      well_formed &= Typing(&module, *function, (*function)[id], &diagnostics).CheckForm();
    }
    if (!well_formed) continue;
    for (const ExprId id : exprs) {
      CheckStatementTypes(module, *function, (*function)[id], callee_symbols, diagnostics);
    }
  }
}

}  // namespace kiln::core
