#include "core/ir/dominance.h"

#include "core/ir/walk.h"

namespace kiln::core {

// Cooper, Harvey and Kennedy's iteration.
std::vector<size_t> ImmediateDominators(const std::vector<std::vector<size_t>>& predecessors) {
  const size_t unknown = predecessors.size();
  std::vector<size_t> parent(predecessors.size(), unknown);
  parent[0] = 0;
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t block = 1; block < parent.size(); ++block) {
      size_t common = unknown;
      for (size_t other : predecessors[block]) {
        if (parent[other] == unknown) continue;
        if (common == unknown) common = other;
        while (common != other) {
          size_t& deeper = common > other ? common : other;
          deeper = parent[deeper];
        }
      }
      changed |= std::exchange(parent[block], common) != common;
    }
  }
  return parent;
}

Dominance::Dominance(const Fusion& fusion, BodyId body) {
  const std::vector<BlockId> order = ReversePostOrder(fusion, body);
  for (size_t i = 0; i < order.size(); ++i) index_[order[i]] = i;
  // Latest first, which keeps the walks up the tree short where many blocks share one exit.
  std::vector<std::vector<size_t>> predecessors(order.size());
  for (size_t i = order.size(); i-- > 0;) {
    const ExprId last = fusion[order[i]].last;
    if (!last) continue;
    for (const Successor& next : fusion[last].successors) {
      predecessors[index_.at(next.block)].push_back(i);
    }
  }

  const std::vector<size_t> parent = ImmediateDominators(predecessors);
  nodes_.resize(order.size());
  for (size_t i = order.size(); i-- > 1;) nodes_[parent[i]].size += nodes_[i].size;
  std::vector<size_t> numbered(order.size(), 1);
  for (size_t i = 1; i < order.size(); ++i) {
    nodes_[parent[i]].children.push_back(order[i]);
    nodes_[i].first = nodes_[parent[i]].first + numbered[parent[i]];
    numbered[parent[i]] += nodes_[i].size;
  }
}

bool Dominance::Dominates(BlockId a, BlockId b) const {
  const Node& above = At(a);
  const size_t below = At(b).first;
  return above.first <= below && below < above.first + above.size;
}

}  // namespace kiln::core
