#ifndef KILN_SERVER_CACHE_H_
#define KILN_SERVER_CACHE_H_

#include <optional>
#include <string>

#include "absl/strings/cord.h"

namespace kiln::server {

// Bytes by key, for any thread. A cache may forget anything, and never fails. Values are cords, so
// that a hit shares the stored bytes all the way to the socket.
class Cache {
 public:
  virtual ~Cache() = default;

  virtual std::optional<absl::Cord> Find(const std::string& key) = 0;
  virtual void Insert(const std::string& key, absl::Cord value) = 0;
};

}  // namespace kiln::server

#endif  // KILN_SERVER_CACHE_H_
