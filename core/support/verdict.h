#ifndef KILN_CORE_SUPPORT_VERDICT_H_
#define KILN_CORE_SUPPORT_VERDICT_H_

#include <string>
#include <utility>

#include "absl/strings/str_format.h"

namespace kiln::core {

// A yes, or a no that carries its reason.
class [[nodiscard]] Verdict {
 public:
  static Verdict Accept() { return Verdict(""); }

  template <typename... Args>
  static Verdict Refuse(const absl::FormatSpec<Args...>& format, const Args&... args) {
    return Verdict(absl::StrFormat(format, args...));
  }

  explicit operator bool() const { return reason_.empty(); }
  const std::string& reason() const { return reason_; }

 private:
  explicit Verdict(std::string reason) : reason_(std::move(reason)) {}

  std::string reason_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_SUPPORT_VERDICT_H_
