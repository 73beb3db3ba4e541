#include "server/rpc_call.h"

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

namespace kiln::server {
namespace {

constexpr size_t kChunkBytes = 1 << 20;
// Below this, a copy is cheaper than a reference.
constexpr size_t kMinSharedBytes = 512;

// The queue's tags are continuations, each run once.
using Continuation = std::function<void(bool ok)>;
Continuation* Then(Continuation continuation) { return new Continuation(std::move(continuation)); }

grpc::Status ToGrpc(const absl::Status& status) {
  // A status travels as metadata, which clients cap at 8 KB after escaping.
  constexpr size_t kMaxMessageBytes = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMaxMessageBytes))};
}

grpc::ByteBuffer ToBuffer(const absl::Cord& bytes) {
  std::vector<grpc::Slice> slices;
  for (const absl::string_view chunk : bytes.Chunks()) {
    if (chunk.size() < kMinSharedBytes) {
      slices.emplace_back(chunk.data(), chunk.size());
    } else {
      slices.emplace_back(
          const_cast<char*>(chunk.data()), chunk.size(),
          [](void* owner) { delete static_cast<absl::Cord*>(owner); }, new absl::Cord(bytes));
    }
  }
  return grpc::ByteBuffer(slices.data(), slices.size());
}

class CallCount {
 public:
  explicit CallCount(CallEnvironment& environment) : environment_(environment) { Add(1); }
  CallCount(const CallCount&) = delete;
  ~CallCount() { Add(-1); }

 private:
  void Add(int change) {
    const std::lock_guard lock(environment_.mutex);
    environment_.call_objects += change;
    if (environment_.call_objects == 0) environment_.all_gone.notify_all();
  }

  CallEnvironment& environment_;
};

// One call, from before a client makes it. Its pending continuations keep it alive.
class Call : public std::enable_shared_from_this<Call> {
 public:
  explicit Call(CallEnvironment& environment) : environment_(environment), count_(environment) {}
  virtual ~Call() {
    if (admitted_) environment_.activity.End();
  }

  // Makes a call of this kind await a client. When one comes, another takes its place.
  template <typename Kind>
  static void Await(CallEnvironment& environment) {
    const std::shared_ptr<Call> call = std::make_shared<Kind>(environment);
    Continuation* const on_end = Then([call](bool) {
      if (call->context_.IsCancelled()) call->stop_.request_stop();
    });
    call->context_.AsyncNotifyWhenDone(on_end);
    call->Request(Then([call, on_end](bool ok) {
      if (!ok) {
        delete on_end;  // The server is shutting down, and a call that never began never ends.
        return;
      }
      call->admitted_ = call->environment_.activity.Begin();
      if (call->admitted_) {
        call->Handle(call->TakeRequest());
      } else {
        call->Respond(absl::UnavailableError("the daemon is shutting down"));
      }
      Await<Kind>(call->environment_);
    }));
  }

 protected:
  virtual void Request(void* tag) = 0;
  virtual void Handle(std::string request) = 0;
  virtual void Respond(absl::StatusOr<absl::Cord> response) = 0;

  Service::Respond Responder() { return std::bind_front(&Call::Respond, shared_from_this()); }

  Continuation* KeepAlive() {
    return Then([self = shared_from_this()](bool) {});
  }

  CallEnvironment& environment_;
  const CallCount count_;  // Outlives gRPC's objects.
  RawCompilerService& methods_ = environment_.methods;
  grpc::ServerCompletionQueue* const queue_ = environment_.queue.get();
  grpc::ServerContext context_;
  grpc::ByteBuffer request_;
  std::stop_source stop_;

 private:
  std::string TakeRequest() {
    std::vector<grpc::Slice> slices;
    request_.Dump(&slices);
    std::string bytes;
    bytes.reserve(request_.Length());
    for (const grpc::Slice& slice : slices) {
      bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
    }
    request_.Clear();
    return bytes;
  }

  bool admitted_ = false;
};

class UnaryCall : public Call {
 public:
  using Call::Call;

 protected:
  void Respond(absl::StatusOr<absl::Cord> response) override {
    if (response.ok()) {
      writer_.Finish(ToBuffer(*response), grpc::Status::OK, KeepAlive());
    } else {
      writer_.FinishWithError(ToGrpc(response.status()), KeepAlive());
    }
  }

  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer_{&context_};
};

class UnaryCompileCall final : public UnaryCall {
 public:
  using UnaryCall::UnaryCall;

 private:
  void Request(void* tag) override {
    methods_.RequestCompile(&context_, &request_, &writer_, queue_, queue_, tag);
  }
  void Handle(std::string request) override {
    environment_.service.Compile(std::move(request), stop_.get_token(), nullptr, Responder());
  }
};

class VerifyCall final : public UnaryCall {
 public:
  using UnaryCall::UnaryCall;

 private:
  void Request(void* tag) override {
    methods_.RequestVerify(&context_, &request_, &writer_, queue_, queue_, tag);
  }
  void Handle(std::string request) override {
    environment_.service.Verify(std::move(request), stop_.get_token(), Responder());
  }
};

class GetInfoCall final : public UnaryCall {
 public:
  using UnaryCall::UnaryCall;

 private:
  void Request(void* tag) override {
    methods_.RequestGetInfo(&context_, &request_, &writer_, queue_, queue_, tag);
  }
  void Handle(std::string request) override { Respond(environment_.service.GetInfo(request)); }
};

// gRPC allows one write at a time, so the rest wait here and no worker waits for a slow client.
class StreamingCompileCall final : public Call {
 public:
  using Call::Call;

 private:
  void Request(void* tag) override {
    methods_.RequestCompileStream(&context_, &request_, &writer_, queue_, queue_, tag);
  }

  void Handle(std::string request) override {
    environment_.service.Compile(std::move(request), stop_.get_token(),
                                 std::bind_front(&StreamingCompileCall::OnProgress, Self()),
                                 Responder());
  }

  std::shared_ptr<StreamingCompileCall> Self() {
    return std::static_pointer_cast<StreamingCompileCall>(shared_from_this());
  }

  void OnProgress(const v1::Progress& progress) {
    const std::lock_guard lock(mutex_);
    reports_.push_back(progress);
    WriteNext();
  }

  void Respond(absl::StatusOr<absl::Cord> response) override {
    const std::lock_guard lock(mutex_);
    unsent_ = std::move(response);
    WriteNext();
  }

  void OnWritten(bool ok) {
    const std::lock_guard lock(mutex_);
    // After a failed write the client is gone, and nothing more is sent.
    can_write_ = ok;
    WriteNext();
  }

  void WriteNext() {
    if (!can_write_ || (reports_.empty() && !unsent_.has_value())) return;
    can_write_ = false;
    v1::CompileStreamResponse event;
    if (!reports_.empty()) {
      *event.mutable_progress() = std::move(reports_.front());
      reports_.pop_front();
    } else if (absl::StatusOr<absl::Cord>& rest = *unsent_; rest.ok() && !rest->empty()) {
      event.set_chunk(std::string(rest->Subcord(0, kChunkBytes)));
      rest->RemovePrefix(event.chunk().size());
    } else {
      return writer_.Finish(ToGrpc(rest.status()), KeepAlive());
    }
    writer_.Write(ToBuffer(absl::Cord(event.SerializeAsString())),
                  Then(std::bind_front(&StreamingCompileCall::OnWritten, Self())));
  }

  grpc::ServerAsyncWriter<grpc::ByteBuffer> writer_{&context_};
  std::mutex mutex_;
  bool can_write_ = true;
  std::deque<v1::Progress> reports_;
  std::optional<absl::StatusOr<absl::Cord>> unsent_;
};

}  // namespace

void AcceptCalls(CallEnvironment& environment) {
  Call::Await<UnaryCompileCall>(environment);
  Call::Await<StreamingCompileCall>(environment);
  Call::Await<VerifyCall>(environment);
  Call::Await<GetInfoCall>(environment);
}

void RunEvents(CallEnvironment& environment) {
  void* tag = nullptr;
  for (bool ok = false; environment.queue->Next(&tag, &ok);) {
    const std::unique_ptr<Continuation> continuation(static_cast<Continuation*>(tag));
    (*continuation)(ok);
  }
}

void AwaitLastCall(CallEnvironment& environment) {
  std::unique_lock lock(environment.mutex);
  environment.all_gone.wait(lock, [&] { return environment.call_objects == 0; });
}

}  // namespace kiln::server
