#include "server/worker_pool.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <future>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/descriptor.h"
#include "client/support/status_macros.h"
#include "server/log.h"
#include "server/worker_process.h"

namespace kiln::server {
namespace {

constexpr int kRestartDelayMillis = 500;

}  // namespace

struct WorkerPool::Slot {
  void Wake() const { eventfd_write(wake_event.get(), 1); }

  // Waits for Wake, the timeout or the worker's death. Returns whether the worker died.
  bool Sleep(int timeout_millis) const {
    pollfd events[] = {{.fd = wake_event.get(), .events = POLLIN},
                       {.fd = worker != nullptr ? worker->socket() : -1, .events = POLLIN}};
    poll(events, std::size(events), timeout_millis);
    eventfd_t ignored;
    if (events[0].revents != 0) eventfd_read(wake_event.get(), &ignored);
    return events[1].revents != 0;
  }

  internal::Descriptor wake_event{eventfd(0, EFD_CLOEXEC)};
  std::promise<absl::Status> first_start;
  std::unique_ptr<WorkerProcess> worker;
  std::jthread thread;
};

absl::StatusOr<std::unique_ptr<WorkerPool>> WorkerPool::Start(std::string program, int size) {
  auto pool = std::make_unique<WorkerPool>(std::move(program));
  std::vector<std::future<absl::Status>> starts;
  for (int i = 0; i < size; ++i) {
    Slot& slot = *pool->slots_.emplace_back(std::make_unique<Slot>());
    if (!slot.wake_event.valid()) return absl::ErrnoToStatus(errno, "cannot start a worker");
    starts.push_back(slot.first_start.get_future());
    slot.thread = std::jthread([&self = *pool, &slot](const std::stop_token& stop_token) {
      self.Serve(stop_token, slot);
    });
  }
  for (std::future<absl::Status>& start : starts) KILN_RETURN_IF_ERROR(start.get());
  return pool;
}

WorkerPool::WorkerPool(std::string program) : program_(std::move(program)) {}

WorkerPool::~WorkerPool() {
  for (const auto& slot : slots_) slot->thread.request_stop();
  for (const auto& slot : slots_) {
    if (slot->thread.joinable()) slot->thread.join();
  }
}

void WorkerPool::Submit(Task task) { Enqueue({.task = std::move(task)}); }

void WorkerPool::Enqueue(QueuedTask queued) {
  const std::lock_guard lock(mutex_);
  const uint64_t ticket = queued.task.ticket;
  queue_.emplace(ticket, std::move(queued));
  WakeOneLocked();
}

void WorkerPool::WakeOneLocked() {
  if (idle_.empty()) return;
  idle_.back()->Wake();
  idle_.pop_back();
}

void WorkerPool::Serve(const std::stop_token& stop_token, Slot& slot) {
  const std::stop_callback on_stop(stop_token, [&slot] { slot.Wake(); });
  absl::Status started = StartWorker(stop_token, slot);
  slot.first_start.set_value(started);
  if (!started.ok()) return;

  while (true) {
    if (started.ok()) {
      ServeUntilWorkerEnds(stop_token, slot);
    } else if (!stop_token.stop_requested()) {
      LogWarning(std::string(started.message()));
      FailQueueIfNoWorkers(started);
      slot.Sleep(kRestartDelayMillis);
    }
    if (stop_token.stop_requested()) return;
    started = StartWorker(stop_token, slot);
  }
}

absl::Status WorkerPool::StartWorker(const std::stop_token& stop_token, Slot& slot) {
  absl::StatusOr<std::unique_ptr<WorkerProcess>> worker =
      WorkerProcess::Start(program_, stop_token);
  if (!worker.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot start a worker: ", worker.status().message()));
  }
  slot.worker = *std::move(worker);
  const std::lock_guard lock(mutex_);
  ++live_workers_;
  return absl::OkStatus();
}

void WorkerPool::ServeUntilWorkerEnds(const std::stop_token& stop_token, Slot& slot) {
  while (!slot.worker->ended() && !stop_token.stop_requested()) {
    if (std::optional<QueuedTask> queued = TakeTaskOrGoIdle(slot)) {
      Run(slot, *std::move(queued));
    } else if (slot.Sleep(-1)) {
      LogWarning(absl::StrCat("an idle worker ", slot.worker->End()));
    }
  }
  slot.worker = nullptr;

  const std::lock_guard lock(mutex_);
  --live_workers_;
  std::erase(idle_, &slot);
  // This slot may have been woken for a task that it will not take now.
  if (!queue_.empty()) WakeOneLocked();
}

std::optional<WorkerPool::QueuedTask> WorkerPool::TakeTaskOrGoIdle(Slot& slot) {
  const std::lock_guard lock(mutex_);
  std::erase(idle_, &slot);
  if (!queue_.empty()) return std::move(queue_.extract(queue_.begin()).mapped());
  idle_.push_back(&slot);
  return std::nullopt;
}

void WorkerPool::Run(Slot& slot, QueuedTask queued) {
  const Task& task = queued.task;
  if (task.stop_token.stop_requested()) {
    return task.on_done(absl::CancelledError("the call was cancelled"));
  }
  std::optional<TaskReply> reply = slot.worker->Run(task);
  if (!reply.has_value()) {
    const std::string message =
        absl::StrCat("a worker ", slot.worker->End(), " before ", task.activity);
    LogWarning(message);
    if (std::exchange(queued.was_dropped, true)) return task.on_done(absl::InternalError(message));
    return Enqueue(std::move(queued));
  }
  if (!slot.worker->ended()) {
    // Idle already, so that it is this slot that gets the callback's first task.
    const std::lock_guard lock(mutex_);
    if (queue_.empty()) idle_.push_back(&slot);
  }
  task.on_done(*std::move(reply));
}

void WorkerPool::FailQueueIfNoWorkers(const absl::Status& cause) {
  std::multimap<uint64_t, QueuedTask> failed;
  if (const std::lock_guard lock(mutex_); live_workers_ == 0) failed.swap(queue_);
  for (const auto& [ticket, queued] : failed) queued.task.on_done(cause);
}

}  // namespace kiln::server
