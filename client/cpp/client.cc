#include "kiln/client.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cpp/address.h"
#include "client/cpp/local_daemon.h"
#include "client/support/status_macros.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "kiln/v1/compiler.grpc.pb.h"

namespace kiln {
namespace {

using Stub = v1::Compiler::Stub;

// A call can meet the local daemon just as it leaves, and then the next daemon too.
constexpr int kLocalAttempts = 5;
// Pings during a call find a service that froze or vanished without closing the connection.
constexpr int kKeepaliveMillis = 10'000;

std::unique_ptr<Stub> NewStub(const internal::Address& address, absl::Duration connect_timeout) {
  const int connect_millis = std::clamp<int64_t>(absl::ToInt64Milliseconds(connect_timeout), 100,
                                                 std::numeric_limits<int>::max());
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Despite its name, this is the time that one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, connect_millis);
  arguments.SetInt(GRPC_ARG_DNS_ARES_QUERY_TIMEOUT_MS, connect_millis);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMillis);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMillis);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // A new channel must not inherit the backoff of one that failed.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (address.IsLoopback()) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (address.is_unix()) arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  const std::string target = (address.is_unix() ? "" : "dns:///") + address.ToGrpcString();
  return v1::Compiler::NewStub(
      grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments));
}

grpc::Status CompileWithProgress(Stub& stub, grpc::ClientContext& context,
                                 const v1::CompileRequest& request, const CallOptions& options,
                                 v1::CompileResponse& response) {
  const auto stream = stub.CompileStream(&context, request);
  std::string bytes;
  for (v1::CompileStreamResponse event; stream->Read(&event);) {
    if (event.has_progress()) options.on_progress(event.progress());
    bytes += event.chunk();
  }
  grpc::Status status = stream->Finish();
  if (status.ok() && (bytes.empty() || !response.ParseFromString(bytes))) {
    return {grpc::StatusCode::INTERNAL, "the service's reply is not a CompileResponse"};
  }
  return status;
}

}  // namespace

class Client::Connection {
 public:
  using Rpc = absl::FunctionRef<grpc::Status(Stub&, grpc::ClientContext&)>;

  // Without an address, it is to the local daemon.
  Connection(ClientOptions options, std::optional<internal::Address> address)
      : options_(std::move(options)), address_(std::move(address)) {}

  absl::Status Call(const CallOptions& call, Rpc rpc) {
    for (int attempt = 1;; ++attempt) {
      KILN_RETURN_IF_ERROR(internal::CheckStillWanted(call));
      KILN_ASSIGN_OR_RETURN(const std::shared_ptr<Link> link, Connect(call));
      absl::Status status = Attempt(*link->stub, call, rpc);
      if (status.ok()) return status;
      KILN_RETURN_IF_ERROR(internal::CheckStillWanted(call));
      // A server that is shutting down cancels the calls that it has not yet taken.
      if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return status;

      Drop(link);
      if (address_.has_value() || attempt == kLocalAttempts) {
        return absl::UnavailableError(absl::StrCat(
            "cannot reach the service at ", link->address.ToString(), ": ", status.message()));
      }
      absl::SleepFor(absl::Milliseconds(10) * (attempt - 1));
    }
  }

 private:
  struct Link {
    internal::Address address;
    std::unique_ptr<Stub> stub;
  };

  static absl::Status Attempt(Stub& stub, const CallOptions& call, Rpc rpc) {
    grpc::ClientContext context;
    if (call.deadline != absl::InfiniteFuture()) {
      context.set_deadline(absl::ToChronoTime(call.deadline));
    }
    const std::stop_callback on_stop(call.stop_token, [&context] { context.TryCancel(); });
    const grpc::Status status = rpc(stub, context);
    return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  }

  absl::StatusOr<std::shared_ptr<Link>> Connect(const CallOptions& call) {
    if (const std::lock_guard lock(mutex_); link_ != nullptr) {
      if (address_.has_value() || internal::IsStillPrivate(link_->address)) return link_;
      link_ = nullptr;
    }
    // Not under the lock, so that each call waits only until its own deadline.
    KILN_ASSIGN_OR_RETURN(
        const internal::Address address,
        address_.has_value() ? *address_ : internal::EnsureLocalDaemon(options_, call));
    const std::lock_guard lock(mutex_);
    if (link_ == nullptr) {
      link_ = std::make_shared<Link>(Link{address, NewStub(address, options_.connect_timeout)});
    }
    return link_;
  }

  void Drop(const std::shared_ptr<Link>& failed) {
    const std::lock_guard lock(mutex_);
    if (link_ == failed) link_ = nullptr;
  }

  const ClientOptions options_;
  const std::optional<internal::Address> address_;
  std::mutex mutex_;
  std::shared_ptr<Link> link_;
};

Client::Client(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

absl::StatusOr<Client> Client::Create(const ClientOptions& options) {
  const char* from_environment = std::getenv("KILN_SERVER");
  const std::string server =
      options.server.empty() && from_environment != nullptr ? from_environment : options.server;
  std::optional<internal::Address> address;
  if (!server.empty()) {
    KILN_ASSIGN_OR_RETURN(address, internal::Address::Parse(server));
  }
  return Client(std::make_shared<Connection>(options, std::move(address)));
}

absl::StatusOr<v1::CompileResponse> Client::Compile(const v1::CompileRequest& request,
                                                    const CallOptions& options) const {
  v1::CompileResponse response;
  KILN_RETURN_IF_ERROR(connection_->Call(options, [&](Stub& stub, grpc::ClientContext& context) {
    return options.on_progress ? CompileWithProgress(stub, context, request, options, response)
                               : stub.Compile(&context, request, &response);
  }));
  return response;
}

std::future<absl::StatusOr<v1::CompileResponse>> Client::CompileAsync(v1::CompileRequest request,
                                                                      CallOptions options) const {
  return std::async(std::launch::async, &Client::Compile, *this, std::move(request),
                    std::move(options));
}

absl::StatusOr<v1::VerifyResponse> Client::Verify(const v1::VerifyRequest& request,
                                                  const CallOptions& options) const {
  v1::VerifyResponse response;
  KILN_RETURN_IF_ERROR(connection_->Call(options, [&](Stub& stub, grpc::ClientContext& context) {
    return stub.Verify(&context, request, &response);
  }));
  return response;
}

absl::StatusOr<v1::GetInfoResponse> Client::GetInfo(const CallOptions& options) const {
  v1::GetInfoResponse response;
  KILN_RETURN_IF_ERROR(connection_->Call(options, [&](Stub& stub, grpc::ClientContext& context) {
    return stub.GetInfo(&context, {}, &response);
  }));
  return response;
}

}  // namespace kiln
