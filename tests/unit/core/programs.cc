#include "tests/unit/core/programs.h"

#include <fstream>
#include <optional>
#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/text/parser.h"
#include "core/verify/properties.h"
#include "gtest/gtest.h"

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

std::string ContentsOf(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  EXPECT_TRUE(file.is_open()) << path << " is not here; run the tests from the source root";
  return (std::ostringstream() << file.rdbuf()).str();
}

std::mt19937 SeededRandom() { return std::mt19937(GTEST_FLAG_GET(random_seed)); }

}  // namespace kiln::core
