// The way in for a program, whichever form it has.

#ifndef KILN_CORE_TEXT_LOAD_H_
#define KILN_CORE_TEXT_LOAD_H_

#include <optional>
#include <span>
#include <string>

#include "core/ir/module.h"
#include "kiln/v1/compiler.pb.h"

namespace kiln::core {

// Parses or decodes. The result is as Decode's: pass it to CheckProgram even if there are errors,
// so that all are reported together.
std::optional<Module> Load(const v1::Program& program, Diagnostics& diagnostics);

// Makes `names` the entry points, in the module's order; none leaves them as they are. Returns
// whether the module has all of them. `path` is the program's.
bool SelectEntryPoints(Module& module, std::span<const std::string> names, absl::string_view path,
                       Diagnostics& diagnostics);

}  // namespace kiln::core

#endif  // KILN_CORE_TEXT_LOAD_H_
