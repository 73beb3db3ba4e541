#ifndef KILN_SERVER_SERVICE_H_
#define KILN_SERVER_SERVICE_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/caching_handler.h"
#include "server/fan_out_handler.h"
#include "server/memory_cache.h"
#include "server/task.h"

namespace kiln::server {

struct ServiceOptions {
  int workers = 1;
  size_t result_cache_bytes = size_t{256} << 20;
  size_t kernel_cache_bytes = size_t{256} << 20;
};

// kiln.v1.Compiler, on serialized messages and with no transport. No method blocks.
class Service {
 public:
  // Gets the serialized response. Called exactly once, on any thread.
  using Respond = std::function<void(absl::StatusOr<absl::Cord>)>;

  static absl::StatusOr<std::unique_ptr<Service>> Start(const ServiceOptions& options);

  Service(const ServiceOptions& options, std::unique_ptr<TaskRunner> runner);

  void Compile(std::string request, std::stop_token stop_token,
               std::function<void(const v1::Progress&)> on_progress, Respond respond);
  void Verify(std::string request, std::stop_token stop_token, Respond respond);
  absl::StatusOr<absl::Cord> GetInfo(const std::string& request) const;

 private:
  const absl::Cord info_;
  MemoryCache results_;
  MemoryCache kernels_;
  const std::unique_ptr<TaskRunner> runner_;

  // The chain of handlers, last first.
  FanOutHandler fan_out_{*runner_, kernels_};
  CachingHandler from_memory_{results_, v1::ORIGIN_MEMORY_CACHE, fan_out_};
  CompileHandler& first_handler_ = from_memory_;
};

}  // namespace kiln::server

#endif  // KILN_SERVER_SERVICE_H_
