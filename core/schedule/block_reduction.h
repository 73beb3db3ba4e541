#ifndef KILN_CORE_SCHEDULE_BLOCK_REDUCTION_H_
#define KILN_CORE_SCHEDULE_BLOCK_REDUCTION_H_

#include <span>

#include "core/schedule/combiner.h"

namespace kiln::core {

// One thread's share of a reduction.
struct Partial {
  Combiner* combiner;
  Values state;
};

// Gives every thread of each group of `threads` neighbours the group's totals, by a tree that is
// the same on every run. A group is a power of two up to a warp, or else the whole block; all of
// its threads must get here. The reductions share one barrier.
void ReduceAcross(Evaluator& e, int threads, std::span<Partial> partials);

}  // namespace kiln::core

#endif  // KILN_CORE_SCHEDULE_BLOCK_REDUCTION_H_
