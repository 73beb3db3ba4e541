// Checks of the compiler's own invariants. A user's mistake is a diagnostic, never one of these.

#ifndef KILN_CORE_SUPPORT_CHECK_H_
#define KILN_CORE_SUPPORT_CHECK_H_

#include <string_view>

namespace kiln::core {

[[noreturn]] void InvariantBroken(std::string_view what, const char* file, int line);

#define KILN_CHECK(condition) \
  ((condition) ? void() : ::kiln::core::InvariantBroken(#condition, __FILE__, __LINE__))

#define KILN_UNREACHABLE() ::kiln::core::InvariantBroken("unreachable", __FILE__, __LINE__)

}  // namespace kiln::core

#endif  // KILN_CORE_SUPPORT_CHECK_H_
