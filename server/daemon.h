#ifndef KILN_SERVER_DAEMON_H_
#define KILN_SERVER_DAEMON_H_

#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cpp/address.h"
#include "server/service.h"

namespace kiln::server {

struct DaemonOptions {
  internal::Address listen;
  std::string cache_dir;
  ServiceOptions service;
  absl::Duration idle_timeout = absl::InfiniteDuration();
  absl::Duration drain_timeout = absl::Seconds(25);
  bool detach = false;
};

// The daemon's whole life: starts the workers, listens, and drains on SIGTERM, on SIGINT or when
// idle. Call it before any thread exists. Fails only if the daemon cannot start.
absl::Status RunDaemon(const DaemonOptions& options);

}  // namespace kiln::server

#endif  // KILN_SERVER_DAEMON_H_
