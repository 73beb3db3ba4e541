#ifndef KILN_CLIENT_SIM_EXEC_EXECUTOR_H_
#define KILN_CLIENT_SIM_EXEC_EXECUTOR_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "client/sim/exec/memory.h"
#include "client/sim/options.h"
#include "client/sim/program.h"
#include "kiln/simulator.h"

namespace kiln::sim {

// Runs one launch to its end or its first fault, block after block.
absl::StatusOr<LaunchStats> Execute(const Program& program, const LaunchShape& shape,
                                    std::span<const uint64_t> arguments, GlobalMemory& memory,
                                    const Options& options);

}  // namespace kiln::sim

#endif  // KILN_CLIENT_SIM_EXEC_EXECUTOR_H_
