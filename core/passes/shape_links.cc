#include "core/passes/shape_links.h"

#include <utility>

#include "core/ir/forwarding.h"
#include "core/ir/walk.h"

namespace kiln::core {

std::vector<size_t> ShapedOperands(const Fusion& function, const Expr& expr) {
  std::vector<size_t> shaped;
  for (size_t i = expr.op == Op::kSelect ? 1 : 0; i < expr.operands.size(); ++i) {
    if (!function.type(expr.operands[i]).is_scalar()) shaped.push_back(i);
  }
  return shaped;
}

ShapeLinks::ShapeLinks(const Fusion& function) {
  Walk(function, function.body(), [&](ExprId id) {
    const Expr& expr = function[id];
    Values receivers(expr.operands.size());
    const auto link = [&](size_t operand, ValueId to) {
      if (function.type(to).is_scalar()) return;
      const ValueId from = expr.operands[operand];
      links_.push_back({{id, static_cast<uint32_t>(operand)}, from, to});
      neighbors_[from].ahead.push_back(to);
      neighbors_[to].behind.push_back(from);
      if (const ValueId twin = std::exchange(receivers[operand], to)) {
        neighbors_[twin].ahead.push_back(to);
        neighbors_[to].ahead.push_back(twin);
      }
    };
    if (!PreservesShape(expr.op)) return ForEachForward(function, id, link);
    for (const size_t operand : ShapedOperands(function, expr)) link(operand, expr.result());
  });
}

bool ShapeLinks::LeadTo(ValueId value) const {
  const auto found = neighbors_.find(value);
  return found != neighbors_.end() && !found->second.behind.empty();
}

void ShapeLinks::Spread(ValueId start, Direction direction,
                        absl::FunctionRef<bool(ValueId from, ValueId to)> take) const {
  if (!neighbors_.contains(start)) return;
  for (Values pending = {start}; !pending.empty();) {
    const ValueId from = pending.back();
    pending.pop_back();
    const auto offer = [&](const Values& values) {
      for (const ValueId to : values) {
        if (take(from, to)) pending.push_back(to);
      }
    };
    const Neighbors& neighbors = neighbors_.at(from);
    offer(neighbors.ahead);
    if (direction == Direction::kBothWays) offer(neighbors.behind);
  }
}

}  // namespace kiln::core
