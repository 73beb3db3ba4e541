#include "server/worker_pool.h"

#include <unistd.h>

#include <filesystem>
#include <future>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace kiln::server {
namespace {

using PendingOutput = std::future<absl::StatusOr<TaskOutput>>;

PendingOutput SubmitScript(WorkerPool& pool, const std::string& bytes,
                           std::stop_token stop_token = {}) {
  const auto promise = std::make_shared<std::promise<absl::StatusOr<TaskOutput>>>();
  pool.Submit({.input = {.kind = TaskKind::kPlan, .bytes = bytes},
               .activity = "testing",
               .ticket = pool.NewTicket(),
               .stop_token = std::move(stop_token),
               .on_done = [promise](auto output) { promise->set_value(std::move(output)); }});
  return promise->get_future();
}

std::string WorkerPid(WorkerPool& pool) { return SubmitScript(pool, "pid").get().value().bytes; }

class WorkerPoolTest : public testing::Test {
 protected:
  const std::unique_ptr<WorkerPool> pool_ = WorkerPool::Start(KILN_SCRIPTED_WORKER, 1).value();
};

TEST_F(WorkerPoolTest, CarriesAnyAmountOfBytes) {
  for (const size_t size : {0, 1, 3 << 20}) {
    const std::string bytes(size, 'x');
    const TaskOutput output = SubmitScript(*pool_, bytes).get().value();
    EXPECT_TRUE(output.bytes == bytes) << size;
    EXPECT_EQ(output.micros, 7);
  }
}

TEST_F(WorkerPoolTest, AFailureKeepsTheWorkerAndADeathReplacesIt) {
  const std::string first = WorkerPid(*pool_);
  EXPECT_EQ(SubmitScript(*pool_, "fail").get().status(),
            absl::InternalError("the compiler failed while testing: no luck"));
  EXPECT_EQ(WorkerPid(*pool_), first);
  EXPECT_EQ(SubmitScript(*pool_, "die").get().status(),
            absl::InternalError("a worker was killed by SIGKILL while testing"));
  EXPECT_NE(WorkerPid(*pool_), first);
}

TEST_F(WorkerPoolTest, ATaskThatADyingWorkerNeverReadGoesToAnother) {
  for (const size_t size : {1, 3 << 20}) {
    ASSERT_TRUE(SubmitScript(*pool_, "leave when the next task comes").get().ok());
    EXPECT_EQ(SubmitScript(*pool_, std::string(size, 'x')).get().value().bytes.size(), size);
  }
}

TEST_F(WorkerPoolTest, ATaskStoppedInTheQueueCostsNoWorker) {
  const std::string pid = WorkerPid(*pool_);
  std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(SubmitScript(*pool_, "die", stop.get_token()).get().status()));
  EXPECT_EQ(WorkerPid(*pool_), pid);
}

TEST_F(WorkerPoolTest, EarlierTicketsRunFirst) {
  std::stop_source stop;
  PendingOutput blocker = SubmitScript(*pool_, "hang", stop.get_token());
  const uint64_t early = pool_->NewTicket();
  const uint64_t late = pool_->NewTicket();
  std::string order;
  for (const auto& [ticket, name] : {std::pair{late, "c"}, {early, "a"}, {early, "b"}}) {
    pool_->Submit({.input = {.kind = TaskKind::kAssemble, .arch = name},
                   .ticket = ticket,
                   .on_done = [&order](auto output) { order += output.value().bytes; }});
  }
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(blocker.get().status()));
  WorkerPid(*pool_);
  EXPECT_EQ(order, "abc");
}

TEST(WorkerPoolStartTest, AHungWorkerHoldsUpNoOther) {
  const auto pool = WorkerPool::Start(KILN_SCRIPTED_WORKER, 2).value();
  std::stop_source stop;
  PendingOutput hung = SubmitScript(*pool, "hang", stop.get_token());
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(SubmitScript(*pool, "echo").get().ok());
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(hung.get().status()));
}

TEST(WorkerPoolStartTest, SaysWhyAWorkerCannotStart) {
  EXPECT_EQ(WorkerPool::Start("/bin/false", 2).status(),
            absl::UnavailableError("cannot start a worker: it exited with status 1"));
}

TEST(WorkerPoolStartTest, TasksFailWhileNoWorkerCanStartAndThenThePoolRecovers) {
  const std::string link = testing::TempDir() + "kiln-worker-" + std::to_string(getpid());
  std::filesystem::create_symlink(KILN_SCRIPTED_WORKER, link);
  const auto pool = WorkerPool::Start(link, 1).value();
  std::filesystem::remove(link);
  EXPECT_FALSE(SubmitScript(*pool, "die").get().ok());
  EXPECT_TRUE(absl::IsUnavailable(SubmitScript(*pool, "echo").get().status()));
  std::filesystem::create_symlink(KILN_SCRIPTED_WORKER, link);
  EXPECT_TRUE(SubmitScript(*pool, "echo").get().ok());
  std::filesystem::remove(link);
}

}  // namespace
}  // namespace kiln::server
