#ifndef KILN_SERVER_WORKER_PROCESS_H_
#define KILN_SERVER_WORKER_PROCESS_H_

#include <sys/types.h>

#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/descriptor.h"
#include "server/worker_protocol.h"

namespace kiln::server {

// The daemon's side of one worker. The process dies with this object, and also with the thread that
// started it.
class WorkerProcess {
 public:
  // Runs `program` with kWorkerArgument, and waits until it is ready or a stop is requested.
  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Start(const std::string& program,
                                                              const std::stop_token& stop_token);

  WorkerProcess(pid_t pid, internal::Descriptor socket) : pid_(pid), socket_(std::move(socket)) {}
  ~WorkerProcess() { End(); }

  // Runs a task, and kills the process if a stop is requested meanwhile. Returns nothing if the
  // process had died before it read the task.
  std::optional<TaskReply> Run(const Task& task);

  // Kills the process unless it is dead, and says how it ended.
  const std::string& End();

  bool ended() const { return !ending_.empty(); }
  // Between tasks, this is readable only if the process has died.
  int socket() const { return socket_.get(); }

 private:
  // Sends `input` unless it is null, and waits for a reply. Ends the process if none comes.
  std::optional<TaskReply> Exchange(const TaskInput* input, const std::stop_token& stop_token);

  const pid_t pid_;
  const internal::Descriptor socket_;
  std::string ending_;
  bool left_input_unread_ = false;
};

}  // namespace kiln::server

#endif  // KILN_SERVER_WORKER_PROCESS_H_
