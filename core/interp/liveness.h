#ifndef KILN_CORE_INTERP_LIVENESS_H_
#define KILN_CORE_INTERP_LIVENESS_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "core/ir/fusion.h"

namespace kiln::core {

// Backward liveness over the blocks of one body.
class Liveness {
 public:
  // Follows only the values that `tracked` accepts.
  Liveness(const Fusion& fusion, BodyId body, absl::FunctionRef<bool(ValueId)> tracked);

  // The values that the block or a later one reads, and that are defined before it, in id order.
  // The block's own arguments are not among them.
  ValueSpan LiveIn(BlockId block) const;

 private:
  absl::flat_hash_map<BlockId, std::vector<ValueId>> live_in_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_LIVENESS_H_
