#include "core/support/check.h"

#include <cstdio>
#include <cstdlib>

namespace kiln::core {

void InvariantBroken(std::string_view what, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: internal error: %.*s\n", file, line, static_cast<int>(what.size()),
               what.data());
  std::abort();
}

}  // namespace kiln::core
