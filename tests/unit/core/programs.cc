#include "tests/unit/core/programs.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/text/parser.h"
#include "core/verify/properties.h"

namespace kiln::core {

Module ValidProgram(absl::string_view text) {
  Diagnostics diagnostics;
  std::optional<Module> module = Parse(text, "test.kir", diagnostics);
  if (!module || !CheckProgram(*module, diagnostics)) {
    InvariantBroken(absl::StrCat("a test's program is invalid:\n", Findings(diagnostics), text),
                    __FILE__, __LINE__);
  }
  return *std::move(module);
}

std::string Findings(const Diagnostics& diagnostics) {
  std::string lines;
  for (const Diagnostic& diagnostic : diagnostics.Sorted()) {
    absl::StrAppend(&lines, ToString(diagnostic), "\n");
    for (const auto& [message, at] : diagnostic.notes) {
      absl::StrAppend(&lines, at.path(), ":", at.line, ":", at.column, ": note: ", message, "\n");
    }
  }
  return lines;
}

std::string FindingsOf(absl::string_view text) {
  Diagnostics diagnostics;
  if (std::optional<Module> module = Parse(text, "test.kir", diagnostics)) {
    CheckProgram(*module, diagnostics);
  }
  return Findings(diagnostics);
}

}  // namespace kiln::core
