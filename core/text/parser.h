#ifndef KILN_CORE_TEXT_PARSER_H_
#define KILN_CORE_TEXT_PARSER_H_

#include <optional>

#include "absl/strings/string_view.h"
#include "core/ir/module.h"

namespace kiln::core {

// Reads `.kir` text. The result is as Decode's: both forms of the IR take one way in.
// Empty after a syntax error, but every statement's first one is reported.
std::optional<Module> Parse(absl::string_view text, absl::string_view path,
                            Diagnostics& diagnostics);

}  // namespace kiln::core

#endif  // KILN_CORE_TEXT_PARSER_H_
