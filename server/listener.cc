#include "server/listener.h"

#include <fcntl.h>
#include <netdb.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace kiln::server {
namespace {

using internal::Address;
using internal::Descriptor;

// Another program may hold a shared folder's lock for good, so the wait for it is bounded.
constexpr absl::Duration kFolderLockTimeout = absl::Seconds(2);

absl::Status CannotListen(const Address& address, absl::string_view why) {
  return absl::UnavailableError(absl::StrCat("cannot listen on ", address.ToString(), ": ", why));
}

absl::Status CannotListen(const Address& address, int error) {
  return CannotListen(address, error == EADDRINUSE
                                   ? "the address is in use; is another kilnd running?"
                                   : std::strerror(error));
}

absl::StatusOr<Descriptor> ClaimSocket(const Address& address) {
  const std::filesystem::path folder = std::filesystem::path(address.path).parent_path() / ".";
  if (access(folder.c_str(), W_OK | X_OK) != 0) return CannotListen(address, errno);
  Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const absl::Time limit = absl::Now() + kFolderLockTimeout;
  while (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && absl::Now() < limit) {
    absl::SleepFor(absl::Milliseconds(5));
  }

  struct stat existing;
  if (lstat(address.path.c_str(), &existing) != 0) return lock;
  if (!S_ISSOCK(existing.st_mode)) return CannotListen(address, "it exists and is not a socket");
  if (internal::IsListening(address.path)) return CannotListen(address, EADDRINUSE);
  // Only a refusal shows that a killed daemon left it, and not that it is another user's.
  if (errno != ECONNREFUSED && errno != ENOENT) return CannotListen(address, errno);
  return lock;
}

absl::StatusOr<Descriptor> ClaimPort(const Address& address) {
  const addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int failure =
      getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(), &hints, &first);
  if (failure != 0) return CannotListen(address, gai_strerror(failure));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> release(first, freeaddrinfo);

  bool usable = false;
  int error = 0;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    const Descriptor probe(socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    if (probe.valid() && setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
        bind(probe.get(), entry->ai_addr, entry->ai_addrlen) == 0) {
      usable = true;
    } else if (error = errno; error == EADDRINUSE) {
      return CannotListen(address, error);
    }
  }
  if (!usable) return CannotListen(address, error);
  return Descriptor();
}

}  // namespace

absl::StatusOr<Descriptor> ClaimAddress(const Address& address) {
  return address.is_unix() ? ClaimSocket(address) : ClaimPort(address);
}

}  // namespace kiln::server
