#ifndef KILN_SERVER_RPC_SERVER_H_
#define KILN_SERVER_RPC_SERVER_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/address.h"
#include "server/service.h"

namespace kiln::server {

// Offers a Service over gRPC, beside the standard health and reflection services.
class RpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const internal::Address& address,
                                                          Service& service);

  // Shutdown must have been called.
  virtual ~RpcServer() = default;

  // With the port that the system chose, if 0 was asked for.
  virtual const internal::Address& address() const = 0;

  // How long no call has been in progress. Health checks and reflection do not count.
  virtual absl::Duration IdleTime() const = 0;

  // Refuses new calls, and waits for those in progress. Cancels them once `give_up`, which is
  // asked many times a second, returns true.
  virtual void Shutdown(absl::FunctionRef<bool()> give_up) = 0;
};

}  // namespace kiln::server

#endif  // KILN_SERVER_RPC_SERVER_H_
