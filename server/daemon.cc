#include "server/daemon.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cpp/build_id.h"
#include "client/support/status_macros.h"
#include "server/detach.h"
#include "server/log.h"
#include "server/rpc_server.h"

namespace kiln::server {
namespace {

// Blocks SIGTERM and SIGINT in this thread and those that it starts, so that Wait gets them.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  // Returns whether one came. It may return early.
  bool Wait(absl::Duration timeout) const {
    const timespec limit = absl::ToTimespec(std::min(timeout, absl::Hours(1)));
    return sigtimedwait(&signals_, nullptr, &limit) > 0;
  }

 private:
  sigset_t signals_;
};

// Undoes what a careless parent may have left.
void ResetProcessState() {
  // Otherwise a socket could become descriptor 2, and receive the log.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
}

absl::Status PrepareCacheDir(const std::string& path) {
  std::error_code error;
  if (!path.empty()) std::filesystem::create_directories(path, error);
  if (!error) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot create the cache folder ", path, ": ", error.message()));
}

// Returns why the daemon should leave.
std::string AwaitReasonToLeave(const RpcServer& server, const StopSignals& signals,
                               absl::Duration idle_timeout) {
  for (absl::Duration left = idle_timeout; left > absl::ZeroDuration();
       left = idle_timeout - server.IdleTime()) {
    if (signals.Wait(left)) return "asked to stop";
  }
  return absl::StrCat("idle for ", absl::FormatDuration(idle_timeout));
}

}  // namespace

absl::Status RunDaemon(const DaemonOptions& options) {
  ResetProcessState();
  KILN_RETURN_IF_ERROR(PrepareCacheDir(options.cache_dir));
  internal::Descriptor parent;
  if (options.detach) {
    KILN_ASSIGN_OR_RETURN(parent, ForkAndHoldParent());
  }
  const StopSignals signals;

  // Workers first, so that a daemon that accepts a connection can also compile.
  KILN_ASSIGN_OR_RETURN(const auto service, Service::Start(options.service));
  KILN_ASSIGN_OR_RETURN(const auto server, RpcServer::Start(options.listen, *service));
  const std::string address = server->address().ToString();
  LogInfo(absl::StrCat("build ", internal::BuildId(), ", process ", getpid(), ", serves ", address,
                       "; workers: ", options.service.workers));
  if (!options.listen.IsLoopback()) {
    LogWarning("other machines can reach this address, and calls are not authenticated");
  }
  std::printf("listening on %s\n", address.c_str());
  std::fflush(stdout);
  if (parent.valid()) ReleaseParent(std::move(parent));

  LogInfo(absl::StrCat(AwaitReasonToLeave(*server, signals, options.idle_timeout), "; draining"));
  absl::Time limit = absl::Now() + options.drain_timeout;
  server->Shutdown([&] {
    if (signals.Wait(absl::ZeroDuration())) limit = absl::InfinitePast();
    return absl::Now() >= limit;
  });
  return absl::OkStatus();
}

}  // namespace kiln::server
