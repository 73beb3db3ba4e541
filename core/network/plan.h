#ifndef KILN_CORE_NETWORK_PLAN_H_
#define KILN_CORE_NETWORK_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ir/network.h"
#include "core/network/policies.h"

namespace kiln::core {

using Edges = std::vector<size_t>;

// Follows the contractions of a network: which edges each tensor keeps, and what the steps cost.
// Each node first takes its diagonals, and sums the closed edges that no other node has.
class ContractionPlan {
 public:
  // Has no steps yet.
  explicit ContractionPlan(const Network& network);

  // The whole plan of the policy with this name. Fails if there is none, or its order is wrong.
  static absl::StatusOr<ContractionPlan> Of(const Network& network, absl::string_view policy);

  // Both tensors must be unused. Returns the new one.
  size_t Add(Contraction step);

  const ContractionOrder& steps() const { return steps_; }
  size_t tensor_count() const { return edges_.size(); }
  bool IsUnused(size_t tensor) const { return tensor < used_.size() && !used_[tensor]; }
  const Edges& EdgesOf(size_t tensor) const { return edges_[tensor]; }  // Ascending.

  // The edges that the result of `step` would keep.
  Edges Kept(Contraction step) const;
  // The nominal number of elements on these edges.
  long double SizeOf(const Edges& edges) const;
  // Multiplications and additions so far, at nominal sizes.
  long double flops() const { return flops_; }

 private:
  Edges Involved(Contraction step) const;

  std::vector<long double> sizes_;
  std::vector<size_t> holders_;  // For each edge, the unused tensors on it, and 1 if it is open.
  std::vector<Edges> edges_;
  std::vector<bool> used_;
  ContractionOrder steps_;
  long double flops_ = 0;
};

}  // namespace kiln::core

#endif  // KILN_CORE_NETWORK_PLAN_H_
