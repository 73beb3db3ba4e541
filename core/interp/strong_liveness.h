#ifndef KILN_CORE_INTERP_STRONG_LIVENESS_H_
#define KILN_CORE_INTERP_STRONG_LIVENESS_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/ir/fusion.h"

namespace kiln::core {

// Backward liveness in which a read counts only if the reader is live itself. So a value that feeds
// nothing but its own next trip around a loop is dead. Loops are taken to end.
//
// The function's own terminators are live from the start.
class StrongLiveness {
 public:
  explicit StrongLiveness(const Fusion& fusion);

  // Makes `expr` live, with the statements that own it and all that those need.
  void Keep(ExprId expr);

  bool IsLive(ExprId expr) const { return exprs_.contains(expr); }
  bool IsLive(ValueId value) const { return values_.contains(value); }

 private:
  void Reach(ExprId expr);
  void Reach(ValueId value);
  void ReachExits(BodyId id);
  void Follow(ExprId id);
  void Settle();

  const Fusion& fusion_;
  absl::flat_hash_map<ValueId, Values> sources_;
  absl::flat_hash_set<ExprId> exprs_;
  absl::flat_hash_set<ValueId> values_;
  std::vector<ExprId> pending_exprs_;
  std::vector<ValueId> pending_values_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_STRONG_LIVENESS_H_
