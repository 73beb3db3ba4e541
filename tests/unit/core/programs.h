// Programs for tests, from `.kir` text.

#ifndef KILN_TESTS_UNIT_CORE_PROGRAMS_H_
#define KILN_TESTS_UNIT_CORE_PROGRAMS_H_

#include <random>
#include <string>

#include "absl/strings/string_view.h"
#include "core/ir/module.h"

namespace kiln::core {

// Parsed, typed and verified. Text with an error ends the test program, and says why.
Module ValidProgram(absl::string_view text);

// One line for each finding and each note, in source order. Empty if there are none.
std::string Findings(const Diagnostics& diagnostics);

// The findings of parsing and checking `text`, as the file "test.kir".
std::string FindingsOf(absl::string_view text);

// `path` is relative to the source root.
std::string ContentsOf(const std::string& path);

// The same on every run, unless --gtest_random_seed asks for other numbers.
std::mt19937 SeededRandom();

}  // namespace kiln::core

#endif  // KILN_TESTS_UNIT_CORE_PROGRAMS_H_
