// The units of work that the daemon gives to workers.

#ifndef KILN_SERVER_TASK_H_
#define KILN_SERVER_TASK_H_

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"

namespace kiln::server {

enum class TaskKind : uint32_t {
  kPlan,      // CompileRequest -> CompileResponse, without binaries
  kVerify,    // VerifyRequest -> VerifyResponse
  kAssemble,  // PTX -> KernelBinary
};

struct TaskInput {
  TaskKind kind;
  std::string bytes;
  std::string arch;  // For kAssemble.
};

struct TaskOutput {
  std::string bytes;
  // The time that the compiler's own step took.
  uint64_t micros = 0;
};

struct Task {
  TaskInput input;
  // For errors, after "while": "planning".
  std::string activity;
  // The same for all tasks of one request. See TaskRunner::NewTicket.
  uint64_t ticket = 0;
  std::stop_token stop_token;
  // Called exactly once, on any thread. It may submit further tasks.
  std::function<void(absl::StatusOr<TaskOutput>)> on_done;
};

class TaskRunner {
 public:
  virtual ~TaskRunner() = default;

  // A place in the queue for a new request. Tasks with an earlier ticket run first, so a request's
  // kernels do not wait behind the requests that came after it.
  virtual uint64_t NewTicket() = 0;

  // Returns at once. A task whose stop is requested ends with kCancelled.
  virtual void Submit(Task task) = 0;
};

}  // namespace kiln::server

#endif  // KILN_SERVER_TASK_H_
