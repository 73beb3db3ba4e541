#include "server/rpc_server.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/support/status_macros.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/listener.h"
#include "server/rpc_call.h"

namespace kiln::server {
namespace {

constexpr int kMaxRequestBytes = 256 << 20;
// Clients ping during long calls, and by default gRPC hangs up on more than one in five minutes.
constexpr int kMinPingIntervalMillis = 5'000;
constexpr std::chrono::milliseconds kDrainTick(10);
// How long clients get to confirm that they have read everything. An idle one may never do so.
constexpr std::chrono::milliseconds kGoodbyeTimeout(500);

// At least two, so that hashing one huge request holds up no other.
unsigned EventThreads() { return std::clamp(std::thread::hardware_concurrency() / 2, 2U, 8U); }

class GrpcServer final : public RpcServer {
 public:
  GrpcServer(internal::Address address, Listener listener, Service& service)
      : address_(std::move(address)), listener_(std::move(listener)), calls_{.service = service} {}

  absl::Status Listen() {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.AddListeningPort(listener_.BindAddress(), grpc::InsecureServerCredentials(),
                             &address_.port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                               kMinPingIntervalMillis);
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.RegisterService(&calls_.methods);
    calls_.queue = builder.AddCompletionQueue();
    const std::string wanted = address_.ToString();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      calls_.queue->Shutdown();
      RunEvents(calls_);
      return absl::UnavailableError(absl::StrCat("cannot listen on ", wanted));
    }

    server_->GetHealthCheckService()->SetServingStatus(v1::Compiler::service_full_name(), true);
    for (unsigned i = 0; i < EventThreads(); ++i) {
      AcceptCalls(calls_);
      threads_.emplace_back([this] { RunEvents(calls_); });
    }
    absl::Status published = listener_.Publish();
    if (!published.ok()) Shutdown([] { return true; });
    return published;
  }

  const internal::Address& address() const override { return address_; }

  absl::Duration IdleTime() const override { return calls_.activity.IdleTime(); }

  void Shutdown(absl::FunctionRef<bool()> give_up) override {
    listener_.Withdraw();
    calls_.activity.Close();
    server_->GetHealthCheckService()->Shutdown();
    // gRPC's own drain closes a connection right behind its last reply. A client that then writes,
    // as it does to acknowledge data, gets EPIPE and never reads that reply.
    while (IdleTime() == absl::ZeroDuration() && !give_up())
      std::this_thread::sleep_for(kDrainTick);
    server_->Shutdown(std::chrono::system_clock::now() + kGoodbyeTimeout);
    AwaitLastCall(calls_);
    calls_.queue->Shutdown();
    threads_.clear();
  }

 private:
  internal::Address address_;
  Listener listener_;
  CallEnvironment calls_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::jthread> threads_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const internal::Address& address,
                                                            Service& service) {
  KILN_ASSIGN_OR_RETURN(Listener listener, Listener::Claim(address));
  auto server = std::make_unique<GrpcServer>(address, std::move(listener), service);
  KILN_RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace kiln::server
