#include "server/fan_out_handler.h"

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/support/status_macros.h"
#include "core/compiler/compiler.h"
#include "server/worker_protocol.h"

namespace kiln::server {
namespace {

// One compile. Its tasks keep it alive.
class Job : public std::enable_shared_from_this<Job> {
 public:
  Job(TaskRunner& runner, Cache& kernels, CompileCall call)
      : runner_(runner),
        kernels_(kernels),
        call_(std::move(call)),
        ticket_(runner.NewTicket()),
        on_caller_stop_(call_.stop_token, [this] { stop_.request_stop(); }) {
    stats_.set_origin(v1::ORIGIN_COMPILED);
  }

  void Start() {
    Report(v1::STAGE_PLANNING);
    runner_.Submit({.input = {.kind = TaskKind::kPlan, .bytes = std::move(call_.request)},
                    .activity = "planning",
                    .ticket = ticket_,
                    .stop_token = stop_.get_token(),
                    .on_done = std::bind_front(&Job::OnPlanned, shared_from_this())});
  }

 private:
  void OnPlanned(absl::StatusOr<TaskOutput> output) {
    if (!output.ok()) return call_.on_done(output.status());
    stats_.set_plan_micros(output->micros);
    if (!planned_.ParseFromString(output->bytes)) {
      return call_.on_done(absl::InternalError("planning gave a malformed response"));
    }
    if (!planned_.has_artifact()) {
      return call_.on_done(CompileResult{absl::Cord(std::move(output->bytes)), stats_});
    }

    std::vector<Task> tasks = TakeKernelsFromCache();
    if (tasks.empty()) return call_.on_done(Link());
    tasks_left_ = tasks.size();
    Report(v1::STAGE_ASSEMBLING);
    for (Task& task : tasks) runner_.Submit(std::move(task));
  }

  // Returns a task for each distinct kernel that the cache does not have.
  std::vector<Task> TakeKernelsFromCache() {
    std::vector<Task> tasks;
    for (const v1::TargetCode& target : planned_.artifact().targets()) {
      for (const v1::Kernel& kernel : target.kernels()) {
        const auto [entry, is_new] = binaries_.try_emplace(kernel.name());
        if (!is_new) continue;
        const std::optional<absl::Cord> stored = kernels_.Find(kernel.name());
        if (stored.has_value() && entry->second.ParseFromString(std::string(*stored))) {
          stats_.set_kernels_reused(stats_.kernels_reused() + 1);
          continue;
        }
        tasks.push_back(
            {.input = {.kind = TaskKind::kAssemble, .bytes = kernel.ptx(), .arch = target.arch()},
             .activity = absl::StrCat("assembling ", kernel.name(), " for ", target.arch()),
             .ticket = ticket_,
             .stop_token = stop_.get_token(),
             .on_done = std::bind_front(&Job::OnAssembled, shared_from_this(), kernel.name())});
      }
    }
    return tasks;
  }

  void OnAssembled(const std::string& name, absl::StatusOr<TaskOutput> output) {
    std::unique_lock lock(mutex_);
    failure_.Update(AddBinary(name, std::move(output)));
    if (!failure_.ok()) stop_.request_stop();
    if (--tasks_left_ > 0) return;
    lock.unlock();
    call_.on_done(failure_.ok() ? Link() : failure_);
  }

  absl::Status AddBinary(const std::string& name, absl::StatusOr<TaskOutput> output) {
    KILN_RETURN_IF_ERROR(output.status());
    if (!binaries_.at(name).ParseFromString(output->bytes)) {
      return absl::InternalError(absl::StrCat("assembling ", name, " gave a malformed binary"));
    }
    kernels_.Insert(name, absl::Cord(std::move(output->bytes)));
    stats_.set_kernels_assembled(stats_.kernels_assembled() + 1);
    stats_.set_assemble_micros(stats_.assemble_micros() + output->micros);
    Report(v1::STAGE_ASSEMBLING);
    return absl::OkStatus();
  }

  absl::StatusOr<CompileResult> Link() {
    KILN_ASSIGN_OR_RETURN(const v1::CompileResponse response,
                          core::Link(std::move(planned_), binaries_));
    KILN_ASSIGN_OR_RETURN(std::string bytes, SerializeReply(response));
    return CompileResult{absl::Cord(std::move(bytes)), stats_};
  }

  void Report(v1::Stage stage) const {
    if (!call_.on_progress) return;
    v1::Progress progress;
    progress.set_stage(stage);
    progress.set_kernels_done(stats_.kernels_reused() + stats_.kernels_assembled());
    progress.set_kernels_total(binaries_.size());
    call_.on_progress(progress);
  }

  TaskRunner& runner_;
  Cache& kernels_;
  CompileCall call_;
  const uint64_t ticket_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> on_caller_stop_;
  v1::CompileResponse planned_;

  std::mutex mutex_;  // Guards the rest while kernels are being assembled.
  core::KernelBinaries binaries_;
  v1::CompileStats stats_;
  size_t tasks_left_ = 0;
  absl::Status failure_;
};

}  // namespace

void FanOutHandler::Compile(CompileCall call) {
  std::make_shared<Job>(runner_, kernels_, std::move(call))->Start();
}

}  // namespace kiln::server
