#include "core/ir/network.h"

#include <map>

#include "absl/strings/str_format.h"

namespace kiln::core {

std::optional<Network> Network::Of(const Fusion& fusion, BodyId body, Diagnostics* diagnostics) {
  const auto fail = [&](const Location& at, Code code, std::string message) {
    if (diagnostics) diagnostics->Error(code, at.Or(fusion[body].location), std::move(message));
    return std::nullopt;
  };
  const std::vector<ExprId> exprs = fusion.Exprs(fusion[body].entry());

  Network network;
  std::vector<ValueId> edges;
  absl::flat_hash_map<ValueId, size_t> edge_number;
  std::map<int64_t, size_t> open;
  for (const ExprId id : exprs) {
    const Expr& expr = fusion[id];
    // Any other statement is reported where it stands.
    if (expr.op != Op::kEdge && expr.op != Op::kNode) return std::nullopt;
    if (expr.op != Op::kEdge) continue;
    if (const int64_t* axis = expr.Find(attr::kOpen);
        axis && !open.emplace(*axis, edges.size()).second) {
      return fail(expr.location, Code::kBadAttribute,
                  absl::StrFormat("two edges have open=%d", *axis));
    }
    edge_number[expr.result()] = edges.size();
    edges.push_back(expr.result());
  }

  std::vector<std::optional<Extent>> extents(edges.size());
  for (const ExprId id : exprs) {
    const Expr& expr = fusion[id];
    if (expr.op != Op::kNode) continue;
    const Type& type = fusion.type(expr.operands[0]);
    if (!type.is_set() || type.rank() + 1 != expr.operands.size()) return std::nullopt;
    if (network.result.is_set() && network.result.dtype != type.dtype) {
      return fail(expr.location, Code::kTypeMismatch,
                  absl::StrFormat("a network needs one dtype, but has %s and %s",
                                  Name(network.result.dtype), Name(type.dtype)));
    }
    network.result.dtype = type.dtype;
    Node& node = network.nodes.emplace_back(Node{expr.operands[0]});
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      const auto edge = edge_number.find(expr.operands[axis + 1]);
      if (edge == edge_number.end()) return std::nullopt;
      std::optional<Extent>& extent = extents[edge->second];
      const Extent& own = type.shape[axis];
      if (!extent || extent->is_unknown()) extent = own;
      if (!own.is_unknown() && !fusion.axioms().Equal(*extent, own)) {
        return fail(
            expr.OperandLocation(axis + 1), Code::kShapeMismatch,
            absl::StrFormat("%s joins axes of extents %s and %s", fusion.Describe(edge->first),
                            extent->ToString(), own.ToString()));
      }
      node.edges.push_back(edge->second);
    }
  }

  if (network.nodes.empty()) return fail({}, Code::kBadBody, "a network needs at least one node");
  for (size_t i = 0; i < edges.size(); ++i) {
    if (!extents[i]) {
      return fail(
          fusion.definition(edges[i])->location, Code::kBadBody,
          absl::StrFormat("%s joins no node, so it has no extent", fusion.Describe(edges[i])));
    }
    network.edge_extents.push_back(*extents[i]);
  }
  for (const auto& [axis, edge] : open) {
    if (static_cast<size_t>(axis) != network.open_edges.size()) {
      return fail(fusion.definition(edges[edge])->location, Code::kBadAttribute,
                  absl::StrFormat("open edges count from 0, but none has open=%d",
                                  network.open_edges.size()));
    }
    network.open_edges.push_back(edge);
    network.result.shape.push_back(network.edge_extents[edge]);
  }
  return network;
}

}  // namespace kiln::core
