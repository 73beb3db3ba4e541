// The properties that say that some construct is gone.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/verify/verifiers.h"

namespace kiln::core {
namespace {

void ForbidOps(const Module& module, std::initializer_list<Op> ops, Diagnostics& diagnostics) {
  for (const Fusion* function : module.functions()) {
    for (const ExprId id : function->All<Expr>()) {
      const Expr& expr = (*function)[id];
      if (std::ranges::find(ops, expr.op) == ops.end()) continue;
      diagnostics.Error(Code::kBadBody, expr.location,
                        absl::StrCat(Name(expr.op), " has not been lowered"));
    }
  }
}

void ForbidBodies(const Module& module, BodyKind kind, Diagnostics& diagnostics) {
  for (const Fusion* function : module.functions()) {
    for (const BodyId id : function->All<Body>()) {
      if ((*function)[id].kind != kind) continue;
      diagnostics.Error(Code::kBadBody, (*function)[id].location,
                        absl::StrCat("this ", Name(kind), " has not been lowered"));
    }
  }
}

}  // namespace

void VerifyShapesKnown(const Module& module, Diagnostics& diagnostics) {
  for (const Fusion* function : module.functions()) {
    for (const ValueId value : function->All<Value>()) {
      if (!function->type(value).has_unknown_extent()) continue;
      const Expr* definition = function->definition(value);
      diagnostics.Error(Code::kUnresolvedExtent,
                        definition ? definition->location : (*function)[value].location,
                        absl::StrFormat("%s is still %s", function->Describe(value),
                                        function->type(value).ToString()));
    }
    for (const Type& type : function->signature().results) {
      if (!type.has_unknown_extent()) continue;
      diagnostics.Error(Code::kUnresolvedExtent, function->signature().location,
                        absl::StrFormat("@%s still returns %s", function->name(), type.ToString()));
    }
  }
}

void VerifyNoCalls(const Module& module, Diagnostics& diagnostics) {
  ForbidOps(module, {Op::kCall}, diagnostics);
}

void VerifyNoNetworks(const Module& module, Diagnostics& diagnostics) {
  ForbidBodies(module, BodyKind::kUngraph, diagnostics);
}

void VerifyNoMatrixOps(const Module& module, Diagnostics& diagnostics) {
  ForbidOps(module, {Op::kMatrixMultiply, Op::kMatrixTranspose, Op::kMatrixLoad, Op::kMatrixStore},
            diagnostics);
}

void VerifyFlatControl(const Module& module, Diagnostics& diagnostics) {
  ForbidOps(module, {Op::kIf, Op::kFor, Op::kWhile, Op::kRegion}, diagnostics);
  ForbidBodies(module, BodyKind::kDigraph, diagnostics);
}

}  // namespace kiln::core
