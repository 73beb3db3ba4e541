#ifndef KILN_SERVER_LISTENER_H_
#define KILN_SERVER_LISTENER_H_

#include "absl/status/statusor.h"
#include "client/cpp/address.h"
#include "client/cpp/descriptor.h"

namespace kiln::server {

// Checks that the daemon can listen on `address`, and says why not. gRPC alone would take over a
// live daemon's Unix socket in silence, and settle for any one of a host name's addresses.
//
// Keep the result until the daemon listens: it holds off another daemon's claim to the same socket.
absl::StatusOr<internal::Descriptor> ClaimAddress(const internal::Address& address);

}  // namespace kiln::server

#endif  // KILN_SERVER_LISTENER_H_
