#ifndef KILN_CLIENT_SIM_PTX_LAYOUT_H_
#define KILN_CLIENT_SIM_PTX_LAYOUT_H_

#include <vector>

#include "absl/status/status.h"
#include "client/sim/program.h"

namespace kiln::sim {

// Fills in program.code and program.entry from functions[entry] and those that it calls. In
// `functions`, a branch's target is a position in its function, and a call's is a function's index.
// Each ends in an unguarded return or exit; one that is only declared is empty.
//
// The order makes a warp reconverge as early as it can if it always runs its lanes with the lowest
// position: callees come before callers, blocks before their successors, and a loop is contiguous
// with one backward jump at its end.
absl::Status LayOut(const std::vector<std::vector<Instruction>>& functions, uint32_t entry,
                    Program& program);

}  // namespace kiln::sim

#endif  // KILN_CLIENT_SIM_PTX_LAYOUT_H_
