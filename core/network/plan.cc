#include "core/network/plan.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"

namespace kiln::core {

ContractionPlan::ContractionPlan(const Network& network)
    : holders_(network.edge_extents.size()), used_(network.nodes.size()) {
  for (const Extent& extent : network.edge_extents) {
    sizes_.push_back(std::max(NominalValue(extent), 1.0));
  }
  for (const size_t edge : network.open_edges) ++holders_[edge];
  for (const Network::Node& node : network.nodes) {
    Edges& edges = edges_.emplace_back(node.edges);
    std::ranges::sort(edges);
    edges.erase(std::ranges::unique(edges).begin(), edges.end());
    for (const size_t edge : edges) ++holders_[edge];
  }
  for (Edges& edges : edges_) {
    const long double size = SizeOf(edges);
    if (std::erase_if(edges, [&](size_t edge) { return holders_[edge] == 1; }) > 0) flops_ += size;
  }
}

absl::StatusOr<ContractionPlan> ContractionPlan::Of(const Network& network,
                                                    absl::string_view policy) {
  const Policy* order = PolicyRegistry::Global().Find(policy);
  if (!order) return absl::NotFoundError(absl::StrCat("there is no policy ", policy));
  ContractionPlan plan(network);
  for (const Contraction step : (*order)(network)) {
    if (step.left == step.right || !plan.IsUnused(step.left) || !plan.IsUnused(step.right)) {
      return absl::InternalError(absl::StrCat("the policy ", policy, " joins tensors ", step.left,
                                              " and ", step.right, ", which are not both there"));
    }
    plan.Add(step);
  }
  if (plan.steps().size() + 1 != network.nodes.size()) {
    return absl::InternalError(absl::StrCat("the policy ", policy, " leaves several tensors"));
  }
  return plan;
}

size_t ContractionPlan::Add(Contraction step) {
  const Edges involved = Involved(step);
  Edges kept = Kept(step);
  flops_ += SizeOf(involved) * (kept.size() < involved.size() ? 2 : 1);
  for (const size_t tensor : {step.left, step.right}) {
    used_[tensor] = true;
    for (const size_t edge : edges_[tensor]) --holders_[edge];
  }
  for (const size_t edge : kept) ++holders_[edge];
  steps_.push_back(step);
  used_.push_back(false);
  edges_.push_back(std::move(kept));
  return edges_.size() - 1;
}

Edges ContractionPlan::Involved(Contraction step) const {
  Edges involved;
  std::ranges::set_union(edges_[step.left], edges_[step.right], std::back_inserter(involved));
  return involved;
}

Edges ContractionPlan::Kept(Contraction step) const {
  Edges kept = Involved(step);
  std::erase_if(kept, [&](size_t edge) {
    return holders_[edge] == 2 && std::ranges::binary_search(edges_[step.left], edge) &&
           std::ranges::binary_search(edges_[step.right], edge);
  });
  return kept;
}

long double ContractionPlan::SizeOf(const Edges& edges) const {
  long double size = 1;
  for (const size_t edge : edges) size *= sizes_[edge];
  return size;
}

}  // namespace kiln::core
