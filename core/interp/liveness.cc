#include "core/interp/liveness.h"

#include <map>

#include "core/ir/walk.h"

namespace kiln::core {

Liveness::Liveness(const Fusion& fusion, BodyId body, absl::FunctionRef<bool(ValueId)> tracked) {
  absl::flat_hash_map<BlockId, std::vector<BlockId>> predecessors;
  std::map<ValueId, std::vector<BlockId>> readers;
  for (const BlockId block : fusion[body].blocks) {
    for (ExprId id = fusion[block].first; id; id = fusion[id].next) {
      const Expr& expr = fusion[id];
      for (const Successor& next : expr.successors) predecessors[next.block].push_back(block);
      const auto note = [&](ValueSpan reads) {
        for (const ValueId value : reads) {
          const BlockId home = DefiningBlock(fusion, value);
          if (home && home != block && tracked(value)) readers[value].push_back(block);
        }
      };
      if (expr.bodies.empty()) {
        note(expr.operands);
      } else {
        note(ReadsOf(fusion, id));
      }
    }
  }

  // Each value is followed back from its readers to its definition, so the work is the size of the
  // answer. Values come in id order, so a block that has one already has it last.
  for (auto& [value, pending] : readers) {
    const BlockId home = DefiningBlock(fusion, value);
    while (!pending.empty()) {
      const BlockId block = pending.back();
      pending.pop_back();
      if (block == home) continue;
      std::vector<ValueId>& live = live_in_[block];
      if (!live.empty() && live.back() == value) continue;
      live.push_back(value);
      const std::vector<BlockId>& before = predecessors[block];
      pending.insert(pending.end(), before.begin(), before.end());
    }
  }
}

ValueSpan Liveness::LiveIn(BlockId block) const {
  const auto found = live_in_.find(block);
  return found == live_in_.end() ? ValueSpan() : ValueSpan(found->second);
}

}  // namespace kiln::core
