#ifndef KILN_CORE_FUSION_PLACEMENT_H_
#define KILN_CORE_FUSION_PLACEMENT_H_

#include "absl/container/flat_hash_set.h"
#include "core/ir/buffers.h"

namespace kiln::core {

// Decides which scalars live in the host's variables, and returns them: those that the host can
// compute from its own, and those that a branch depends on. Adds a `host.read` where the host needs
// a value from the device, and a `copy` where a buffer must hold one of the host's.
//
//   %n = reduce(...)                      %n = reduce(...)
//                                         %n.1 = host.read(%n)     // once, and not on each trip
//   ^loop(%i): %more = lt(%i, %n)   ->    ^loop(%i): %more = lt(%i, %n.1)
absl::flat_hash_set<ValueId> PlaceScalars(Fusion& function, const Buffers& buffers);

}  // namespace kiln::core

#endif  // KILN_CORE_FUSION_PLACEMENT_H_
