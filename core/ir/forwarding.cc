#include "core/ir/forwarding.h"

#include <algorithm>

#include "core/ir/walk.h"

namespace kiln::core {

size_t FirstForwardedOperand(Op op) {
  if (op == Op::kFor) return 3;
  return op == Op::kIf || op == Op::kCondition ? 1 : 0;
}

bool IsPlainControl(const Fusion& fusion, const Expr& expr) {
  const auto is_network = [&](BodyId body) { return fusion[body].kind == BodyKind::kUngraph; };
  return IsStructured(expr) && std::ranges::none_of(expr.bodies, is_network);
}

ValueSpan CarriedArguments(const Fusion& fusion, BodyId body) {
  const ValueSpan arguments = fusion[fusion[body].entry()].arguments;
  const ExprId owner = fusion[body].owner;
  return arguments.subspan(owner && fusion[owner].op == Op::kFor && !arguments.empty() ? 1 : 0);
}

void ForEachForward(const Fusion& fusion, ExprId id,
                    absl::FunctionRef<void(size_t operand, ValueId receiver)> visit) {
  const Expr& expr = fusion[id];
  const auto forward = [&](size_t first, size_t count, ValueSpan receivers) {
    for (size_t i = 0; i < std::min(count, receivers.size()); ++i) visit(first + i, receivers[i]);
  };
  const auto forward_all = [&](ValueSpan receivers) {
    const size_t first = FirstForwardedOperand(expr.op);
    forward(first, expr.operands.size() - first, receivers);
  };

  switch (expr.op) {
    case Op::kBr:
    case Op::kCondBr:
      for (size_t i = 0; i < expr.successors.size(); ++i) {
        forward(expr.FirstArgument(i), expr.successors[i].argument_count,
                fusion[expr.successors[i].block].arguments);
      }
      return;
    case Op::kIf:
    case Op::kRegion:
      for (const BodyId body : expr.bodies) forward_all(CarriedArguments(fusion, body));
      return;
    case Op::kFor:
      forward_all(expr.results);
      [[fallthrough]];
    case Op::kWhile:
      forward_all(CarriedArguments(fusion, expr.bodies[0]));
      return;
    case Op::kYield:
    case Op::kCondition:
      break;
    default:
      return;
  }

  const ExprId owner_id = OwnerOf(fusion, expr.block);
  if (!owner_id || !Has(fusion[owner_id].op, kControl)) return;
  const Expr& owner = fusion[owner_id];
  if (owner.op == Op::kWhile || owner.op == Op::kFor) {
    forward_all(CarriedArguments(
        fusion, expr.op == Op::kCondition ? owner.bodies.back() : owner.bodies.front()));
  }
  if (owner.op != Op::kWhile || expr.op == Op::kCondition) forward_all(owner.results);
}

}  // namespace kiln::core
