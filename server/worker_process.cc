#include "server/worker_process.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/subprocess.h"
#include "client/support/status_macros.h"
#include "server/log.h"

namespace kiln::server {

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerProcess::Start(
    const std::string& program, const std::stop_token& stop_token) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return absl::ErrnoToStatus(errno, "socketpair");
  }
  internal::Descriptor ours(ends[0]);
  internal::Descriptor theirs(ends[1]);
  static_assert(kWorkerSocket == 3);
  KILN_ASSIGN_OR_RETURN(const pid_t pid,
                        internal::Spawn({.program = program,
                                         .arguments = {"kilnd", kWorkerArgument},
                                         .descriptors = {-1, -1, STDERR_FILENO, theirs.get()}}));
  theirs = {};

  auto worker = std::make_unique<WorkerProcess>(pid, std::move(ours));
  const std::optional<TaskReply> ready = worker->Exchange(nullptr, stop_token);
  if (worker->ended()) return absl::InternalError(absl::StrCat("it ", worker->End()));
  KILN_RETURN_IF_ERROR(ready->status());
  return worker;
}

std::optional<TaskReply> WorkerProcess::Run(const Task& task) {
  std::optional<TaskReply> reply = Exchange(&task.input, task.stop_token);
  if (reply.has_value()) {
    if (!absl::IsInternal(reply->status())) return reply;
    LogWarning(absl::StrCat("the compiler failed while ", task.activity));
    return absl::InternalError(
        absl::StrCat("the compiler failed while ", task.activity, ": ", reply->status().message()));
  }
  if (task.stop_token.stop_requested()) return absl::CancelledError("the call was cancelled");
  if (left_input_unread_) return std::nullopt;
  const std::string message = absl::StrCat("a worker ", ending_, " while ", task.activity);
  LogWarning(message);
  return absl::InternalError(message);
}

std::optional<TaskReply> WorkerProcess::Exchange(const TaskInput* input,
                                                 const std::stop_token& stop_token) {
  std::optional<TaskReply> reply;
  bool killed = false;
  {
    // The process is reaped only after this scope, so its id cannot be another's yet.
    const std::stop_callback on_stop(stop_token, [&] {
      killed = true;
      kill(pid_, SIGKILL);
    });
    if (input == nullptr || SendTask(socket(), *input)) reply = ReceiveReply(socket());
    left_input_unread_ = !reply.has_value() && (errno == EPIPE || errno == ECONNRESET);
  }
  if (killed || !reply.has_value()) End();
  return reply;
}

const std::string& WorkerProcess::End() {
  if (!ended()) {
    kill(pid_, SIGKILL);
    int wait_status = 0;
    while (waitpid(pid_, &wait_status, 0) < 0 && errno == EINTR) {
    }
    ending_ = internal::DescribeExit(wait_status);
  }
  return ending_;
}

}  // namespace kiln::server
