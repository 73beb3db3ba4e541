#ifndef KILN_TESTS_SUPPORT_OUTCOME_H_
#define KILN_TESTS_SUPPORT_OUTCOME_H_

#include <gtest/gtest.h>

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace kiln::test {

// "OK", or the failure's message: `EXPECT_EQ(Outcome(Run()), "OK")` shows why it failed.
inline std::string Outcome(const absl::Status& status) {
  return status.ok() ? "OK" : std::string(status.message());
}

template <typename T>
std::string Outcome(const absl::StatusOr<T>& result) {
  return Outcome(result.status());
}

inline testing::AssertionResult Succeeds(const auto& result) {
  if (result.ok()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << Outcome(result);
}

inline testing::AssertionResult FailsWith(const auto& result, const std::string& text) {
  if (!result.ok() && Outcome(result).find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the outcome is: " << Outcome(result);
}

}  // namespace kiln::test

#endif  // KILN_TESTS_SUPPORT_OUTCOME_H_
