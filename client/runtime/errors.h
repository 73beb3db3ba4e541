#ifndef KILN_CLIENT_RUNTIME_ERRORS_H_
#define KILN_CLIENT_RUNTIME_ERRORS_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace kiln::runtime {

template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// Puts "CONTEXT: " before a failure's message.
inline absl::Status Within(const std::string& context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace kiln::runtime

#endif  // KILN_CLIENT_RUNTIME_ERRORS_H_
