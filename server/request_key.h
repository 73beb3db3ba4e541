#ifndef KILN_SERVER_REQUEST_KEY_H_
#define KILN_SERVER_REQUEST_KEY_H_

#include <string>

#include "absl/strings/string_view.h"

namespace kiln::server {

// The SHA-256 of the build id and a request's bytes. Since it covers the bytes, no field can be
// left out, and a second encoding of the same request costs only a miss.
std::string RequestKey(absl::string_view request);

}  // namespace kiln::server

#endif  // KILN_SERVER_REQUEST_KEY_H_
