#ifndef KILN_CLIENT_SIM_PTX_DECLARATION_H_
#define KILN_CLIENT_SIM_PTX_DECLARATION_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"
#include "client/sim/ptx/lexer.h"
#include "client/sim/types.h"

namespace kiln::sim {

// What follows a state space, as in `.shared` `.align 4 .b8 tile[32][33]`.
struct Declaration {
  Type type;
  uint32_t elements = 1;  // For .v2 and .v4.
  uint32_t alignment = 1;
  absl::string_view name;
  uint64_t bytes = 0;  // 0 for `name[]` with no initializer.
  std::vector<std::byte> initializer;
};

// Reads up to the first name.
Declaration ParseAttributes(Lexer& lexer);

// Reads one name, with its extents and initializer.
Declaration ParseDeclarator(Lexer& lexer, Declaration attributes);

}  // namespace kiln::sim

#endif  // KILN_CLIENT_SIM_PTX_DECLARATION_H_
