#include "tests/e2e/fixtures.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace kiln::e2e {
namespace {

void SetVariable(const std::string& name, const std::optional<std::string>& value) {
  if (value.has_value()) {
    setenv(name.c_str(), value->c_str(), /*replace=*/1);
  } else {
    unsetenv(name.c_str());
  }
}

}  // namespace

std::string Scale(int factor, const std::string& name) {
  return absl::StrCat("func @", name, "(%x: f32[n, 64]) -> f32[n, 64] {\n",  //
                      "  %y = mul(%x, ", factor, ".5)\n",                    //
                      "  return %y\n}\n");
}

std::string ManyKernels(int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += Scale(i, absl::StrCat("scale", i));
  return text;
}

v1::CompileRequest Request(const std::string& text, const std::vector<std::string>& targets) {
  v1::CompileRequest request;
  request.mutable_program()->set_path("test.kir");
  request.mutable_program()->set_text(text);
  for (const std::string& target : targets) request.add_targets(target);
  return request;
}

v1::CompileResponse Answered(const absl::StatusOr<v1::CompileResponse>& response) {
  EXPECT_TRUE(response.ok()) << response.status();
  return response.value_or(v1::CompileResponse());
}

v1::CompileResponse Compiled(const absl::StatusOr<v1::CompileResponse>& response) {
  v1::CompileResponse answer = Answered(response);
  EXPECT_TRUE(answer.has_artifact()) << answer.DebugString();
  return answer;
}

std::vector<std::string> Cubins(const v1::Artifact& artifact) {
  std::vector<std::string> cubins;
  for (const v1::TargetCode& target : artifact.targets()) {
    for (const v1::Kernel& kernel : target.kernels()) {
      EXPECT_TRUE(absl::StartsWith(kernel.binary().cubin(), "\177ELF")) << kernel.name();
      cubins.push_back(kernel.binary().cubin());
    }
  }
  EXPECT_FALSE(cubins.empty());
  return cubins;
}

std::string WithoutStats(v1::CompileResponse response) {
  response.clear_stats();
  return response.SerializeAsString();
}

testing::AssertionResult Failed(const absl::Status& status, absl::StatusCode code,
                                const std::string& part_of_message) {
  if (status.code() == code && absl::StrContains(status.message(), part_of_message)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the status is " << status;
}

ScopedVariable::ScopedVariable(std::string name, const std::optional<std::string>& value)
    : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str())) before_ = before;
  SetVariable(name_, value);
}

ScopedVariable::~ScopedVariable() { SetVariable(name_, before_); }

ScratchFolder::ScratchFolder() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string ScratchFolder::Write(const std::string& name, const std::string& contents) const {
  std::string path = *this / name;
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

}  // namespace kiln::e2e
