#ifndef KILN_CLIENT_SIM_EXEC_LAUNCH_LIMITS_H_
#define KILN_CLIENT_SIM_EXEC_LAUNCH_LIMITS_H_

#include <cstddef>

#include "absl/status/status.h"
#include "client/sim/program.h"
#include "kiln/device.h"

namespace kiln::sim {

// Refuses a launch that a GPU of the program's target would refuse.
absl::Status CheckLaunch(const Program& program, const LaunchShape& shape, size_t argument_count);

}  // namespace kiln::sim

#endif  // KILN_CLIENT_SIM_EXEC_LAUNCH_LIMITS_H_
