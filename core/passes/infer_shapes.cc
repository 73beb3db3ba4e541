// Resolves each `?` from the statements around it, forward and backward.
//
//   %ones = constant(value=1.0) : f32[?, ?]    ->    %ones = constant(value=1.0) : f32[n, 32]
//   %y = mul(%x, %ones) : f32[n, 32]
//
// A function's own body decides its results; its callers only read them.

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "core/ir/forwarding.h"
#include "core/ir/symbols.h"
#include "core/ir/typing.h"
#include "core/ir/walk.h"
#include "core/passes/extent_rules.h"
#include "core/passes/passes.h"
#include "core/passes/shape_links.h"
#include "core/support/union_find.h"

namespace kiln::core {
namespace {

bool HasOpenResult(const Fusion& function) {
  return std::ranges::any_of(function.signature().results, &Type::has_unknown_extent);
}

bool HasOpenExtent(const Fusion& function) {
  return HasOpenResult(function) || std::ranges::any_of(function.All<Value>(), [&](ValueId value) {
           return function.type(value).has_unknown_extent();
         });
}

class ShapeInference {
 public:
  ShapeInference(const Module& module, Fusion& function)
      : module_(module), function_(function), links_(function) {}

  // Returns whether the function's results learned anything.
  bool Run() {
    const std::vector<Type> results = function_.signature().results;
    for (const ValueId value : function_.All<Value>()) Spread(value);
    Walk(function_, function_.body(), [&](ExprId id) {
      Wake(id);
      if (function_[id].op == Op::kReturn) returns_.push_back(id);
    });
    // What is only likely waits until nothing certain is left.
    while (!awake_.empty() || !likely_.empty()) {
      if (awake_.empty()) {
        Accept(likely_.front());
        likely_.pop_front();
        continue;
      }
      const ExprId id = awake_.front();
      awake_.pop_front();
      is_awake_.erase(id);
      Visit(id);
    }
    return results != function_.signature().results;
  }

 private:
  void Wake(ExprId id) {
    // An ungraph is read as a whole, and its first statement stands for it.
    const Block& block = function_[function_[id].block];
    if (function_[block.body].kind == BodyKind::kUngraph) id = block.first;
    if (is_awake_.insert(id).second) awake_.push_back(id);
  }

  void WakeAround(ValueId value) {
    if (function_[value].definition) Wake(function_[value].definition);
    for (const Use& use : function_[value].uses) Wake(use.expr);
  }

  bool Fill(ValueId value, const Shape& known) {
    if (!function_.type(value).has_unknown_extent()) return false;
    Type type = function_.type(value);
    if (!FillUnknown(type.shape, known)) return false;
    function_.SetType(value, std::move(type));
    WakeAround(value);
    return true;
  }

  void Spread(ValueId value) {
    links_.Spread(value, ShapeLinks::Direction::kBothWays,
                  [&](ValueId from, ValueId to) { return Fill(to, function_.type(from).shape); });
  }

  void Learn(ValueId value, const Shape& known) {
    if (Fill(value, known)) Spread(value);
  }

  void Accept(const ExtentFinding& finding) {
    Shape known(function_.type(finding.value).rank(), Extent::Unknown());
    known[finding.axis] = finding.extent;
    Learn(finding.value, known);
  }

  void Visit(ExprId id) {
    const Expr& expr = function_[id];
    if (expr.op == Op::kReturn) return VisitReturn(expr);
    if (expr.op == Op::kEdge || expr.op == Op::kNode)
      return VisitUngraph(function_[expr.block].body);
    for (ExtentFinding& finding : ImpliedExtents(module_, function_, expr)) {
      finding.certain ? Accept(finding) : likely_.push_back(std::move(finding));
    }
    for (const BodyId body : expr.bodies) {
      if (function_[body].kind == BodyKind::kUngraph) VisitUngraph(body);
    }
    // A `dim`, or arithmetic on one, may bind a symbol of a call.
    if (expr.results.size() == 1) {
      const std::optional<Extent> extent = AsExtent(function_, expr.result());
      if (extent && extent->is_known() && known_numbers_.insert(expr.result()).second) {
        WakeAround(expr.result());
      }
    }
  }

  void VisitReturn(const Expr& expr) {
    bool learned = false;
    for (size_t i = 0; i < expr.operands.size(); ++i) {
      Shape& result = function_.mutable_signature().results[i].shape;
      learned |= FillUnknown(result, function_.type(expr.operands[i]).shape);
      Learn(expr.operands[i], result);
    }
    for (size_t i = 0; learned && i < returns_.size(); ++i) Wake(returns_[i]);
  }

  void VisitUngraph(BodyId body) {
    // The value that a `yield` would reach, if a statement owns the body.
    ValueId receiver;
    if (const Expr* owner = function_[body].owner ? &function_[function_[body].owner] : nullptr) {
      if (!Has(owner->op, kControl)) return;
      receiver = owner->op == Op::kWhile ? CarriedArguments(function_, owner->bodies[0]).front()
                                         : owner->result();
    }
    Shape shape = (receiver ? function_.type(receiver) : function_.signature().results[0]).shape;
    for (const ExtentFinding& finding : ImpliedExtents(function_, body, shape)) Accept(finding);
    if (receiver) return Learn(receiver, shape);
    function_.mutable_signature().results[0].shape = std::move(shape);
  }

  const Module& module_;
  Fusion& function_;
  const ShapeLinks links_;
  std::vector<ExprId> returns_;
  std::deque<ExprId> awake_;
  absl::flat_hash_set<ExprId> is_awake_;
  std::deque<ExtentFinding> likely_;
  absl::flat_hash_set<ValueId> known_numbers_;
};

// One error for each group of values that are open for one reason.
void ReportOpenExtents(const Module& module, const Fusion& function, Diagnostics& diagnostics) {
  const auto is_open = [&](ValueId value) { return function.type(value).has_unknown_extent(); };
  UnionFind<ValueId> groups;
  for (const ShapeLinks links(function); const ShapeLinks::Link& link : links.links()) {
    if (is_open(link.from)) groups.Join(link.from, link.to);
  }
  Values blamed_on_callee;
  bool returns = false;
  for (const ExprId id : function.All<Expr>()) {
    const Expr& expr = function[id];
    returns |= expr.op == Op::kReturn;
    if (expr.op == Op::kCall && module.Callee(expr) != &function &&
        HasOpenResult(*module.Callee(expr))) {
      blamed_on_callee.insert(blamed_on_callee.end(), expr.results.begin(), expr.results.end());
    }
    if (Has(expr.op, kTerminator)) continue;
    ValueId first;
    for (const ValueSpan values : {ValueSpan(expr.operands), ValueSpan(expr.results)}) {
      for (const ValueId value : values) {
        if (!is_open(value)) continue;
        if (!first) first = value;
        groups.Join(value, first);
      }
    }
  }

  absl::flat_hash_set<ValueId> reported;
  for (const ValueId value : blamed_on_callee) reported.insert(groups.Find(value));
  for (const ValueId value : function.All<Value>()) {
    if (!is_open(value) || !reported.insert(groups.Find(value)).second) continue;
    const Expr* definition = function.definition(value);
    const Type& type = function.type(value);
    diagnostics.Error(
        Code::kUnresolvedExtent, definition ? definition->location : function[value].location,
        absl::StrFormat("nothing determines axis %d of %s, which is %s; write its extent",
                        std::ranges::find_if(type.shape, &Extent::is_unknown) - type.shape.begin(),
                        function.Describe(value), type.ToString()));
  }
  if (!returns && HasOpenResult(function)) {
    diagnostics.Error(Code::kUnresolvedExtent, function.signature().location,
                      absl::StrFormat("@%s never returns, so nothing determines the `?` in its "
                                      "results; write the extent",
                                      function.name()));
  }
}

absl::StatusOr<bool> InferShapes(Module& module, PassContext& context) {
  if (std::ranges::none_of(module.functions(), [](const Fusion* f) { return HasOpenExtent(*f); })) {
    return false;
  }
  // One round does for all but recursive functions, which may wait for each other's results.
  std::vector<Fusion*> open = module.CalleesFirst();
  for (bool learned = true; std::exchange(learned, false);) {
    std::erase_if(open, [](const Fusion* function) { return !HasOpenExtent(*function); });
    for (Fusion* function : open) learned |= ShapeInference(module, *function).Run();
  }
  // `?` fitted anything, but what took its place may not.
  if (Verify(module, {Property::kTypeChecked, Property::kBodiesWellFormed}, context.diagnostics)
          .empty()) {
    for (const Fusion* function : open) ReportOpenExtents(module, *function, context.diagnostics);
  }
  return true;
}

}  // namespace

const Pass kInferShapesPass = {
    .name = "infer-shapes",
    .summary = "Resolves each `?` from the statements around it",
    .produced = {Property::kShapesKnown},
    .invalidated = {Property::kFactsAttached},
    .run = InferShapes,
};

}  // namespace kiln::core
