// What the end-to-end tests share: programs, checks, and a clean place to work.

#ifndef KILN_TESTS_E2E_FIXTURES_H_
#define KILN_TESTS_E2E_FIXTURES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kiln/client.h"
#include "tests/e2e/process.h"

namespace kiln::e2e {

// A function of one kernel, which differs for each `factor`.
std::string Scale(int factor, const std::string& name = "scale");

// That many entry points, each with a kernel of its own.
std::string ManyKernels(int count);

v1::CompileRequest Request(const std::string& text,
                           const std::vector<std::string>& targets = {"sm_90"});

// Fails the test unless the call succeeded, with an artifact or without.
v1::CompileResponse Answered(const absl::StatusOr<v1::CompileResponse>& response);
// Fails the test unless there is an artifact.
v1::CompileResponse Compiled(const absl::StatusOr<v1::CompileResponse>& response);

// In the artifact's order.
std::vector<std::string> Cubins(const v1::Artifact& artifact);

// The bytes that equal requests must share.
std::string WithoutStats(v1::CompileResponse response);

testing::AssertionResult Failed(const absl::Status& status, absl::StatusCode code,
                                const std::string& part_of_message = "");

// Sets a variable, or removes it, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::optional<std::string>& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  std::string name_;
  std::optional<std::string> before_;
};

// A new folder, with a path short enough for sockets, which is removed with its contents.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  // Returns the file's path.
  std::string Write(const std::string& name, const std::string& contents) const;

 private:
  std::string path_ = "/tmp/kiln-test-XXXXXX";
};

}  // namespace kiln::e2e

#endif  // KILN_TESTS_E2E_FIXTURES_H_
