#ifndef KILN_CORE_IR_DOMINANCE_H_
#define KILN_CORE_IR_DOMINANCE_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ir/fusion.h"

namespace kiln::core {

// For any graph whose nodes are numbered in reverse post-order. The entry, 0, gets itself.
std::vector<size_t> ImmediateDominators(const std::vector<std::vector<size_t>>& predecessors);

// Which blocks of one body lie on every path from its entry to another.
class Dominance {
 public:
  Dominance(const Fusion& fusion, BodyId body);

  bool IsReachable(BlockId block) const { return index_.contains(block); }
  // A block dominates itself. Both must be reachable.
  bool Dominates(BlockId a, BlockId b) const;
  // The blocks that `block` immediately dominates, in reverse post-order.
  const std::vector<BlockId>& Children(BlockId block) const { return At(block).children; }

 private:
  struct Node {
    std::vector<BlockId> children;
    size_t first = 0;  // Its subtree's numbers in a pre-order walk.
    size_t size = 1;
  };

  const Node& At(BlockId block) const { return nodes_[index_.at(block)]; }

  absl::flat_hash_map<BlockId, size_t> index_;
  std::vector<Node> nodes_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_IR_DOMINANCE_H_
