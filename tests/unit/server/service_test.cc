#include "server/service.h"

#include <deque>
#include <optional>

#include "gtest/gtest.h"

namespace kiln::server {
namespace {

// Keeps tasks until the test ends them.
class ManualRunner final : public TaskRunner {
 public:
  explicit ManualRunner(std::deque<Task>& tasks) : tasks_(tasks) {}
  uint64_t NewTicket() override { return 0; }
  void Submit(Task task) override { tasks_.push_back(std::move(task)); }

 private:
  std::deque<Task>& tasks_;
};

class ServiceTest : public testing::Test {
 protected:
  void Begin(const std::string& request) {
    answer_.reset();
    service_.Compile(request, stop_.get_token(), nullptr,
                     [this](absl::StatusOr<absl::Cord> answer) { answer_ = std::move(answer); });
  }

  void EndTask(size_t position, absl::StatusOr<TaskOutput> output) {
    const Task task = std::move(tasks_.at(position));
    tasks_.erase(tasks_.begin() + position);
    task.on_done(std::move(output));
  }

  // Each letter is a kernel's name, and its PTX.
  void EndPlanning(const std::string& kernels) {
    v1::CompileResponse planned;
    v1::TargetCode& target = *planned.mutable_artifact()->add_targets();
    for (const char name : kernels) {
      v1::Kernel& kernel = *target.add_kernels();
      kernel.set_name(std::string(1, name));
      kernel.set_ptx(kernel.name());
    }
    EndTask(0, TaskOutput{planned.SerializeAsString(), 5});
  }

  void EndAssembling(size_t position) {
    v1::KernelBinary binary;
    binary.set_cubin(tasks_.at(position).input.bytes + "!");
    EndTask(position, TaskOutput{binary.SerializeAsString(), 10});
  }

  // The cubins, then the stats.
  std::string Answer() const {
    v1::CompileResponse response;
    EXPECT_TRUE(response.ParseFromString(std::string(answer_.value().value())));
    std::string text;
    for (const v1::Kernel& kernel : response.artifact().targets(0).kernels()) {
      text += kernel.binary().cubin();
    }
    return text + " " + response.stats().ShortDebugString();
  }

  std::deque<Task> tasks_;
  Service service_{{}, std::make_unique<ManualRunner>(tasks_)};
  std::stop_source stop_;
  std::optional<absl::StatusOr<absl::Cord>> answer_;
};

TEST_F(ServiceTest, AssemblesEachDistinctKernelOnceInAnyOrder) {
  Begin("request");
  EndPlanning("aba");
  ASSERT_EQ(tasks_.size(), 2);
  EndAssembling(1);
  EXPECT_FALSE(answer_.has_value());
  EndAssembling(0);
  EXPECT_EQ(
      Answer(),
      "a!b!a! origin: ORIGIN_COMPILED plan_micros: 5 assemble_micros: 20 kernels_assembled: 2");

  Begin("request");
  EXPECT_EQ(Answer(), "a!b!a! origin: ORIGIN_MEMORY_CACHE");
  Begin("another request");
  EndPlanning("b");
  EXPECT_EQ(Answer(), "b! origin: ORIGIN_COMPILED plan_micros: 5 kernels_reused: 1");
}

TEST_F(ServiceTest, TheFirstFailureStopsTheRestAndOnlyFinishedKernelsAreKept) {
  Begin("request");
  EndPlanning("abc");
  EndAssembling(0);
  EndTask(0, absl::InternalError("crash"));
  EXPECT_TRUE(tasks_.at(0).stop_token.stop_requested());
  EndTask(0, absl::CancelledError());
  EXPECT_EQ(answer_.value().status(), absl::InternalError("crash"));

  Begin("request");
  EndPlanning("abc");
  EXPECT_EQ(tasks_.size(), 2);
}

TEST_F(ServiceTest, TheCallersStopReachesItsTasks) {
  Begin("request");
  EndPlanning("a");
  EXPECT_FALSE(tasks_.at(0).stop_token.stop_requested());
  stop_.request_stop();
  EXPECT_TRUE(tasks_.at(0).stop_token.stop_requested());
}

TEST_F(ServiceTest, AWorkersGarbageIsAnErrorAndIsNotKept) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    Begin("request");
    EndTask(0, TaskOutput{"\xff"});
    EXPECT_TRUE(absl::IsInternal(answer_.value().status()));
  }
}

}  // namespace
}  // namespace kiln::server
