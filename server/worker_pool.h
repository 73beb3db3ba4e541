#ifndef KILN_SERVER_WORKER_POOL_H_
#define KILN_SERVER_WORKER_POOL_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/task.h"

namespace kiln::server {

// A fixed number of worker processes behind one queue. A worker that dies, or is killed to stop its
// task, is replaced at once.
//
// Each worker has a thread, which also runs the callbacks of its tasks. The worker that became idle
// last is used first: its memory is warm, and a callback's first new task needs no other thread.
class WorkerPool final : public TaskRunner {
 public:
  // Returns when every worker is ready.
  static absl::StatusOr<std::unique_ptr<WorkerPool>> Start(std::string program, int size);

  explicit WorkerPool(std::string program);
  // Every task must have ended.
  ~WorkerPool() override;

  uint64_t NewTicket() override { return next_ticket_++; }
  void Submit(Task task) override;

 private:
  struct Slot;
  struct QueuedTask {
    Task task;
    // A worker died before reading it. Once is no fault of the task's.
    bool was_dropped = false;
  };

  // These run on the slot's thread.
  void Serve(const std::stop_token& stop_token, Slot& slot);
  absl::Status StartWorker(const std::stop_token& stop_token, Slot& slot);
  void ServeUntilWorkerEnds(const std::stop_token& stop_token, Slot& slot);
  std::optional<QueuedTask> TakeTaskOrGoIdle(Slot& slot);
  void Run(Slot& slot, QueuedTask queued);
  void FailQueueIfNoWorkers(const absl::Status& cause);

  void Enqueue(QueuedTask queued);
  void WakeOneLocked();

  const std::string program_;
  std::atomic<uint64_t> next_ticket_ = 0;
  std::vector<std::unique_ptr<Slot>> slots_;

  std::mutex mutex_;
  std::multimap<uint64_t, QueuedTask> queue_;  // By ticket, then in order of arrival.
  std::vector<Slot*> idle_;
  int live_workers_ = 0;
};

}  // namespace kiln::server

#endif  // KILN_SERVER_WORKER_POOL_H_
