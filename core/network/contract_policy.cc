#include "core/network/contract_policy.h"

#include <bit>
#include <cstdint>
#include <map>
#include <queue>
#include <set>
#include <tuple>
#include <vector>

#include "core/network/plan.h"

namespace kiln::core {
namespace {

// Takes the step that frees the most memory, among tensors that share an edge. If none do, it
// joins the two smallest.
class GreedySearch {
 public:
  explicit GreedySearch(ContractionPlan& plan) : plan_(plan) {
    for (size_t tensor = 0; tensor < plan.tensor_count(); ++tensor) Offer(tensor);
  }

  void ShrinkTo(size_t count) {
    while (by_size_.size() > count) {
      const Contraction step = Best();
      for (const size_t tensor : {step.left, step.right}) {
        by_size_.erase({SizeOf(tensor), tensor});
        for (const size_t edge : plan_.EdgesOf(tensor)) on_edge_[edge].erase(tensor);
      }
      Offer(plan_.Add(step));
    }
  }

 private:
  // Keeps an edge with very many nodes from making the search quadratic.
  static constexpr size_t kPartnersPerEdge = 16;

  using Candidate = std::tuple<long double, size_t, size_t>;  // Growth, left, right.

  long double SizeOf(size_t tensor) const { return plan_.SizeOf(plan_.EdgesOf(tensor)); }

  void Offer(size_t tensor) {
    for (const size_t edge : plan_.EdgesOf(tensor)) {
      std::set<size_t>& partners = on_edge_[edge];
      auto partner = partners.rbegin();
      for (size_t i = 0; i < kPartnersPerEdge && partner != partners.rend(); ++i, ++partner) {
        const long double size = plan_.SizeOf(plan_.Kept({*partner, tensor}));
        candidates_.emplace(size - SizeOf(*partner) - SizeOf(tensor), *partner, tensor);
      }
      partners.insert(tensor);
    }
    by_size_.emplace(SizeOf(tensor), tensor);
  }

  Contraction Best() {
    while (!candidates_.empty()) {
      const auto [growth, left, right] = candidates_.top();
      candidates_.pop();
      if (plan_.IsUnused(left) && plan_.IsUnused(right)) return {left, right};
    }
    return {by_size_.begin()->second, std::next(by_size_.begin())->second};
  }

  ContractionPlan& plan_;
  std::map<size_t, std::set<size_t>> on_edge_;
  std::set<std::pair<long double, size_t>> by_size_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates_;
};

// Dynamic programming over the subsets of the unused tensors, outer products included.
class OptimalSearch {
 public:
  OptimalSearch(ContractionPlan& plan, const Edges& open_edges) : plan_(plan) {
    std::map<size_t, Subset> holders;
    for (size_t tensor = 0; tensor < plan.tensor_count(); ++tensor) {
      if (!plan.IsUnused(tensor)) continue;
      for (const size_t edge : plan.EdgesOf(tensor)) holders[edge] |= 1U << tensors_.size();
      tensors_.push_back(tensor);
    }
    // The result holds the open edges, and is in no subset.
    for (const size_t edge : open_edges) holders[edge] |= 1U << tensors_.size();

    subsets_.resize(size_t{1} << tensors_.size());
    for (const auto& [edge, on_edge] : holders) {
      const long double size = plan.SizeOf({edge});
      for (Subset subset = 1; subset < subsets_.size(); ++subset) {
        if ((on_edge & subset) != 0) subsets_[subset].touched *= size;
        if ((on_edge & ~subset) != 0) continue;
        subsets_[subset].summed *= size;
        ++subsets_[subset].summed_edges;
      }
    }
  }

  void Finish() {
    for (Subset subset = 1; subset < subsets_.size(); ++subset) ChooseSplit(subset);
    Emit(static_cast<Subset>(subsets_.size() - 1));
  }

 private:
  using Subset = uint32_t;

  struct Entry {
    long double touched = 1;  // The size of all the edges that its tensors are on.
    long double summed = 1;   // The size of those that no other tensor is on.
    size_t summed_edges = 0;
    long double flops = 0;
    Subset right = 0;
  };

  void ChooseSplit(Subset subset) {
    Entry& whole = subsets_[subset];
    const Subset movable = subset & (subset - 1);  // The first tensor stays on the left.
    for (Subset part = movable; part != 0; part = (part - 1) & movable) {
      const Entry& left = subsets_[subset ^ part];
      const Entry& right = subsets_[part];
      const bool adds = whole.summed_edges > left.summed_edges + right.summed_edges;
      const long double flops =
          left.flops + right.flops + whole.touched / (left.summed * right.summed) * (adds ? 2 : 1);
      if (whole.right == 0 || flops < whole.flops) {
        whole.flops = flops;
        whole.right = part;
      }
    }
  }

  size_t Emit(Subset subset) {
    const Subset right = subsets_[subset].right;
    if (right == 0) return tensors_[std::countr_zero(subset)];
    return plan_.Add({Emit(subset ^ right), Emit(right)});
  }

  ContractionPlan& plan_;
  std::vector<size_t> tensors_;
  std::vector<Entry> subsets_;
};

}  // namespace

ContractionOrder CheapOrder(const Network& network) {
  ContractionPlan plan(network);
  if (plan.tensor_count() > kMaxOptimalTensors) GreedySearch(plan).ShrinkTo(kMaxOptimalTensors);
  OptimalSearch(plan, network.open_edges).Finish();
  return plan.steps();
}

}  // namespace kiln::core
