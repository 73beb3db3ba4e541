// A worker for worker_pool_test.cc, which does what a task's bytes say.

#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <string>

#include "server/worker_protocol.h"

int main() {
  namespace server = kiln::server;
  server::SendReply(server::kWorkerSocket, server::TaskOutput{});
  while (const auto task = server::ReceiveTask(server::kWorkerSocket)) {
    server::TaskReply reply = server::TaskOutput{.bytes = task->arch + task->bytes, .micros = 7};
    if (task->bytes == "die") raise(SIGKILL);
    if (task->bytes == "hang") pause();
    if (task->bytes == "fail") reply = absl::InternalError("no luck");
    if (task->bytes == "pid") reply->bytes = std::to_string(getpid());
    server::SendReply(server::kWorkerSocket, reply);
    if (task->bytes == "leave when the next task comes") {
      pollfd readable = {.fd = server::kWorkerSocket, .events = POLLIN};
      return poll(&readable, 1, -1);
    }
  }
}
