#ifndef KILN_CLIENT_SIM_PTX_PARSER_H_
#define KILN_CLIENT_SIM_PTX_PARSER_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/sim/exec/memory.h"
#include "client/sim/program.h"

namespace kiln::sim {

// Decodes the kernel `name` and all the functions of a PTX module; its other kernels are skipped.
// The module's .global and .const variables go to `variables`.
absl::StatusOr<Program> ParseKernel(absl::string_view ptx, absl::string_view name,
                                    ModuleVariables& variables);

}  // namespace kiln::sim

#endif  // KILN_CLIENT_SIM_PTX_PARSER_H_
