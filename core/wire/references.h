#ifndef KILN_CORE_WIRE_REFERENCES_H_
#define KILN_CORE_WIRE_REFERENCES_H_

#include <string>
#include <vector>

#include "core/support/diagnostics.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::core {

struct ReferenceFault {
  Code code;
  const v1::Location* location;
  std::string message;
};

// Finds all that would make a function's message unsafe to follow: positions past the end of a
// list, unset or unknown enums, bad names, values that are not defined exactly once, bodies that
// do not form a tree, and nesting or ranks past the limits.
std::vector<ReferenceFault> CheckReferences(const v1::Function& function, bool from_parser);

}  // namespace kiln::core

#endif  // KILN_CORE_WIRE_REFERENCES_H_
