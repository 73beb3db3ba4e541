#include "server/service.h"

#include <utility>

#include "client/cpp/build_id.h"
#include "client/support/status_macros.h"
#include "core/compiler/compiler.h"
#include "server/worker_pool.h"

namespace kiln::server {
namespace {

absl::Cord SerializedInfo(const ServiceOptions& options) {
  v1::GetInfoResponse info = core::Describe();
  info.set_build_id(internal::BuildId());
  info.set_workers(options.workers);
  return absl::Cord(info.SerializeAsString());
}

// Joined serializations parse as the merged message, so the stored bytes are sent as they are.
absl::Cord WithStats(CompileResult result) {
  v1::CompileResponse suffix;
  *suffix.mutable_stats() = std::move(result.stats);
  result.response.Append(suffix.SerializeAsString());
  return std::move(result.response);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> Service::Start(const ServiceOptions& options) {
  // This path still names the running build after an upgrade has replaced the file.
  KILN_ASSIGN_OR_RETURN(auto pool, WorkerPool::Start("/proc/self/exe", options.workers));
  return std::make_unique<Service>(options, std::move(pool));
}

Service::Service(const ServiceOptions& options, std::unique_ptr<TaskRunner> runner)
    : info_(SerializedInfo(options)),
      results_(options.result_cache_bytes),
      kernels_(options.kernel_cache_bytes),
      runner_(std::move(runner)) {}

void Service::Compile(std::string request, std::stop_token stop_token,
                      std::function<void(const v1::Progress&)> on_progress, Respond respond) {
  first_handler_.Compile(
      {.request = std::move(request),
       .stop_token = std::move(stop_token),
       .on_progress = std::move(on_progress),
       .on_done = [respond = std::move(respond)](absl::StatusOr<CompileResult> result) {
         if (!result.ok()) return respond(result.status());
         respond(WithStats(*std::move(result)));
       }});
}

void Service::Verify(std::string request, std::stop_token stop_token, Respond respond) {
  runner_->Submit({.input = {.kind = TaskKind::kVerify, .bytes = std::move(request)},
                   .activity = "verifying",
                   .ticket = runner_->NewTicket(),
                   .stop_token = std::move(stop_token),
                   .on_done = [respond = std::move(respond)](absl::StatusOr<TaskOutput> output) {
                     if (!output.ok()) return respond(output.status());
                     respond(absl::Cord(std::move(output->bytes)));
                   }});
}

absl::StatusOr<absl::Cord> Service::GetInfo(const std::string& request) const {
  if (v1::GetInfoRequest().ParseFromString(request)) return info_;
  return absl::InvalidArgumentError("the request is not a kiln.v1.GetInfoRequest");
}

}  // namespace kiln::server
