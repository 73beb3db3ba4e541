#include "core/passes/rewrites/junctions.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/ir/forwarding.h"
#include "core/ir/walk.h"

namespace kiln::core {
namespace {

using Senders = std::vector<Junction::Sender>;

size_t FirstSent(const Expr& expr, const Junction::Sender& sender) {
  return expr.successors.empty() ? FirstForwardedOperand(expr.op)
                                 : expr.FirstArgument(sender.successor);
}

void StopSending(Fusion& fusion, const Junction::Sender& sender, const std::vector<bool>& columns) {
  const Expr& expr = fusion[sender.expr];
  const size_t first = FirstSent(expr, sender);
  Values kept;
  for (size_t i = 0; i < expr.operands.size(); ++i) {
    if (i < first || i >= first + columns.size() || !columns[i - first])
      kept.push_back(expr.operands[i]);
  }
  auto successors = expr.successors;
  if (!successors.empty())
    successors[sender.successor].argument_count -= expr.operands.size() - kept.size();
  fusion.SetOperands(sender.expr, std::move(kept), successors);
}

class JunctionFinder {
 public:
  explicit JunctionFinder(const Fusion& fusion) : fusion_(fusion) {}

  std::vector<Junction> Find() && {
    VisitBody(fusion_.body());
    return std::move(junctions_);
  }

 private:
  void VisitBody(BodyId id) {
    const Body& body = fusion_[id];
    absl::flat_hash_map<BlockId, Senders> edges;
    for (const BlockId block : body.blocks) {
      const Expr* last = TerminatorOf(fusion_, block);
      for (size_t i = 0; last && i < last->successors.size(); ++i) {
        edges[last->successors[i].block].push_back({fusion_[block].last, i});
      }
    }
    for (const BlockId block : body.blocks) {
      if (block != body.entry())
        Add({std::move(edges[block]), {block}, {}, fusion_[block].arguments.size()});
      for (ExprId at = fusion_[block].first; at; at = fusion_[at].next) {
        if (IsPlainControl(fusion_, fusion_[at])) VisitControl(at);
        for (const BodyId owned : fusion_[at].bodies) VisitBody(owned);
      }
    }
  }

  void VisitControl(ExprId id) {
    const Expr& expr = fusion_[id];
    const BlockId first = fusion_[expr.bodies.front()].entry();
    const BlockId last = fusion_[expr.bodies.back()].entry();
    const size_t operands = expr.operands.size() - FirstForwardedOperand(expr.op);
    if (expr.op == Op::kFor) {
      Add({WithExits({{id}}, expr.bodies[0]), {first}, id, operands});
    } else if (expr.op == Op::kWhile) {
      Add({WithExits({{id}}, expr.bodies[1]), {first}, {}, operands});
      Add({WithExits({}, expr.bodies[0]), {last}, id, expr.results.size()});
    } else {
      Junction entering = {{{id}}, {}, {}, operands};
      Junction leaving = {{}, {}, id, expr.results.size()};
      for (const BodyId body : expr.bodies) {
        entering.blocks.push_back(fusion_[body].entry());
        leaving.senders = WithExits(std::move(leaving.senders), body);
      }
      Add(std::move(entering));
      Add(std::move(leaving));
    }
  }

  Senders WithExits(Senders senders, BodyId body) const {
    for (const ExprId exit : ExitsOf(fusion_, body)) senders.push_back({exit});
    return senders;
  }

  void Add(Junction junction) {
    if (junction.width != 0) junctions_.push_back(std::move(junction));
  }

  const Fusion& fusion_;
  std::vector<Junction> junctions_;
};

}  // namespace

ValueId Junction::Sender::Sent(const Fusion& fusion, size_t column) const {
  return fusion[expr].operands[FirstSent(fusion[expr], *this) + column];
}

Values Junction::Receivers(const Fusion& fusion, size_t column) const {
  Values receivers;
  for (const BlockId block : blocks)
    receivers.push_back(ValueSpan(fusion[block].arguments).last(width)[column]);
  if (results_of) receivers.push_back(fusion[results_of].results[column]);
  return receivers;
}

void Junction::Drop(Fusion& fusion, absl::FunctionRef<bool(ValueId)> is_dead,
                    std::vector<ValueId>& dropped) {
  std::vector<bool> dead(width);
  for (size_t i = 0; i < width; ++i) dead[i] = std::ranges::all_of(Receivers(fusion, i), is_dead);
  if (std::ranges::count(dead, true) == 0) return;

  for (const Sender& sender : senders) StopSending(fusion, sender, dead);
  for (size_t column = width; column-- > 0;) {
    if (!dead[column]) continue;
    for (const BlockId block : blocks) {
      dropped.push_back(
          fusion.ReleaseArgument(block, fusion[block].arguments.size() - width + column));
    }
    if (results_of) dropped.push_back(fusion.ReleaseResult(results_of, column));
    --width;
  }
}

std::vector<Junction> FindJunctions(const Fusion& fusion) { return JunctionFinder(fusion).Find(); }

void RemoveValues(Fusion& fusion, ValueSpan values) {
  for (const ValueId value : values) {
    const absl::Status removed = fusion.RemoveValue(value);
    KILN_CHECK(removed.ok());
  }
}

}  // namespace kiln::core
