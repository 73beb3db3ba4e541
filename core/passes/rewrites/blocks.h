// Rewrites that bring bodies into their plainest form. Each returns whether anything changed.

#ifndef KILN_CORE_PASSES_REWRITES_BLOCKS_H_
#define KILN_CORE_PASSES_REWRITES_BLOCKS_H_

#include <cstddef>

#include "absl/container/flat_hash_map.h"
#include "core/ir/module.h"

namespace kiln::core {

// Turns each digraph into a block, in the order in which it runs.
bool OrderGraphs(Module& module);

// Removes the blocks that no path reaches.
bool RemoveUnreachableBlocks(Fusion& fusion);

// Does that too, and splices each block into its only predecessor over a plain `br`. The rest stand
// in reverse post-order, and a body of one block is a `block`. SSI arguments go as well: there was
// no other path to record.
//
//   br ^next(%a)                  %c = neg(%a)
//   ^next(%b: f32):         ->
//   %c = neg(%b)
bool SpliceBlocks(Fusion& fusion);

// How many edges lead to each block of `body`.
absl::flat_hash_map<BlockId, size_t> CountEdges(const Fusion& fusion, BodyId body);

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_REWRITES_BLOCKS_H_
