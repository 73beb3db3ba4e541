#include "core/ir/cloner.h"

#include <algorithm>

namespace kiln::core {

ValueId Cloner::Clone(ValueId id) {
  ValueId& clone = values_[id];
  if (clone) return clone;
  const Value& value = from_[id];
  const auto& special = from_.state_.special;
  if (const auto* slot = std::ranges::find(special, id); slot != special.end()) {
    return clone = to_.Special(slot - special.begin(), *value.literal, value.type.dtype);
  }
  if (value.literal) return clone = to_.AddLiteral(*value.literal, value.type.dtype);
  if (!symbols_.empty()) {
    // Facts may name the symbols, and analysis finds sharper ones in the new place.
    return clone = to_.AddValue(value.type.Substitute(symbols_), value.name, value.location);
  }
  clone = to_.AddValue(value.type, value.name, value.location);
  if (const auto facts = from_.state_.facts.find(id); facts != from_.state_.facts.end()) {
    to_.SetFacts(clone, facts->second);
  }
  return clone;
}

ExprId Cloner::Clone(ExprId id, InsertionPoint where) {
  Expr expr = from_[id];
  for (ValueId& operand : expr.operands) operand = Clone(operand);
  for (ValueId& result : expr.results) result = Clone(result);
  for (BodyId& body : expr.bodies) body = Clone(body);
  for (Successor& successor : expr.successors) successor.block = blocks_.at(successor.block);
  for (Attribute& attribute : expr.attributes) {
    for (Extent& extent : attribute.extents()) extent = extent.Substitute(symbols_);
  }
  return to_.AddExpr(std::move(expr), where);
}

BodyId Cloner::Clone(BodyId id) {
  const Body& body = from_[id];
  const BodyId clone = to_.AddBody(body.kind, body.policy, body.location);
  for (const BlockId block : body.blocks) {
    const BlockId added = to_.AddBlock(clone, from_[block].label, from_[block].location);
    blocks_[block] = added;
    for (const ValueId argument : from_[block].arguments) to_.AddArgument(added, Clone(argument));
  }
  for (const BlockId block : body.blocks) {
    for (const ExprId expr : from_.Exprs(block)) Clone(expr, {blocks_.at(block)});
  }
  return clone;
}

}  // namespace kiln::core
