#ifndef KILN_CORE_CODEGEN_PTX_EMITTER_H_
#define KILN_CORE_CODEGEN_PTX_EMITTER_H_

#include <string>

#include "core/codegen/kernel.h"
#include "core/codegen/target.h"

namespace kiln::core {

struct PtxModule {
  std::string name;  // Of its one kernel: a digest of all the rest.
  std::string text;
};

// The only place that writes PTX. The text holds no name or location from the program, so equal
// kernels come out equal.
PtxModule EmitPtx(const Kernel& kernel, const CodegenOptions& options);

}  // namespace kiln::core

#endif  // KILN_CORE_CODEGEN_PTX_EMITTER_H_
