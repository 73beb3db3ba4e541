#ifndef KILN_SERVER_FAN_OUT_HANDLER_H_
#define KILN_SERVER_FAN_OUT_HANDLER_H_

#include "server/cache.h"
#include "server/compile_handler.h"
#include "server/task.h"

namespace kiln::server {

// Compiles: one worker plans, then workers assemble, side by side, each distinct kernel that the
// cache lacks. The first failure stops the rest.
class FanOutHandler final : public CompileHandler {
 public:
  // `kernels` maps a kernel's name to its serialized KernelBinary.
  FanOutHandler(TaskRunner& runner, Cache& kernels) : runner_(runner), kernels_(kernels) {}

  void Compile(CompileCall call) override;

 private:
  TaskRunner& runner_;
  Cache& kernels_;
};

}  // namespace kiln::server

#endif  // KILN_SERVER_FAN_OUT_HANDLER_H_
