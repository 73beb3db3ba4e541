#include "core/interp/strong_liveness.h"

#include "core/ir/forwarding.h"
#include "core/ir/walk.h"

namespace kiln::core {
namespace {

// How many operands, from the first, a statement reads whether or not anyone wants what it hands
// on.
size_t OwnOperandCount(const Fusion& fusion, const Expr& expr) {
  if (!expr.successors.empty()) return expr.FirstArgument(0);
  const bool is_exit = expr.op == Op::kYield || expr.op == Op::kCondition;
  const Expr& control = is_exit ? fusion[OwnerOf(fusion, expr.block)] : expr;
  return IsPlainControl(fusion, control) ? FirstForwardedOperand(expr.op) : expr.operands.size();
}

}  // namespace

StrongLiveness::StrongLiveness(const Fusion& fusion) : fusion_(fusion) {
  const std::vector<ExprId> exprs = fusion.All<Expr>();
  exprs_.reserve(exprs.size());
  values_.reserve(exprs.size());
  for (const ExprId id : exprs) {
    ForEachForward(fusion, id, [&](size_t operand, ValueId receiver) {
      sources_[receiver].push_back(fusion[id].operands[operand]);
    });
  }
  ReachExits(fusion.body());
  Settle();
}

void StrongLiveness::Keep(ExprId expr) {
  Reach(expr);
  Settle();
}

void StrongLiveness::Reach(ExprId expr) {
  if (expr && exprs_.insert(expr).second) pending_exprs_.push_back(expr);
}

void StrongLiveness::Reach(ValueId value) {
  if (values_.insert(value).second) pending_values_.push_back(value);
}

void StrongLiveness::ReachExits(BodyId id) {
  const Body& body = fusion_[id];
  if (body.kind == BodyKind::kUngraph) {
    for (const ExprId expr : fusion_.Exprs(body.entry())) Reach(expr);
  }
  for (const BlockId block : body.blocks) Reach(fusion_[block].last);
}

void StrongLiveness::Follow(ExprId id) {
  const Expr& expr = fusion_[id];
  Reach(OwnerOf(fusion_, expr.block));
  for (const BodyId body : expr.bodies) ReachExits(body);
  for (const ValueId operand : ValueSpan(expr.operands).first(OwnOperandCount(fusion_, expr))) {
    Reach(operand);
  }
}

void StrongLiveness::Settle() {
  while (!pending_exprs_.empty() || !pending_values_.empty()) {
    if (!pending_exprs_.empty()) {
      const ExprId expr = pending_exprs_.back();
      pending_exprs_.pop_back();
      Follow(expr);
      continue;
    }
    const ValueId value = pending_values_.back();
    pending_values_.pop_back();
    Reach(fusion_[value].definition);
    if (const auto found = sources_.find(value); found != sources_.end()) {
      for (const ValueId source : found->second) Reach(source);
    }
  }
}

}  // namespace kiln::core
