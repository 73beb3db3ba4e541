#ifndef KILN_CORE_PASSES_REWRITES_DOMINATOR_WALK_H_
#define KILN_CORE_PASSES_REWRITES_DOMINATOR_WALK_H_

#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/ir/dominance.h"

namespace kiln::core {

// Enters each reachable block of `body`, walks those that it dominates, and leaves it.
inline void WalkDominatorTree(const Fusion& fusion, BodyId body,
                              absl::FunctionRef<void(BlockId)> enter,
                              absl::FunctionRef<void()> leave) {
  const BlockId entry = fusion[body].entry();
  if (fusion[body].blocks.size() == 1) {
    enter(entry);
    leave();
    return;
  }
  const Dominance dominance(fusion, body);
  enter(entry);
  for (std::vector<std::pair<BlockId, size_t>> path = {{entry, 0}}; !path.empty();) {
    const std::vector<BlockId>& children = dominance.Children(path.back().first);
    if (const size_t next = path.back().second++; next < children.size()) {
      enter(children[next]);
      path.emplace_back(children[next], 0);
    } else {
      leave();
      path.pop_back();
    }
  }
}

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_REWRITES_DOMINATOR_WALK_H_
