#include "client/cli/common.h"

#include <google/protobuf/util/json_util.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/io/terminal.h"

namespace kiln::cli {
namespace {

std::filesystem::path Resolved(const std::string& path) {
  std::error_code error;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
}

}  // namespace

io::ExitCode Fail(io::ExitCode code, const absl::Status& status) {
  io::PrintError("kiln", status);
  return code;
}

io::ExitCode FailCall(const absl::Status& status) {
  return Fail(absl::IsInvalidArgument(status) ? io::kExitRejected : io::kExitServiceFailed, status);
}

io::ExitCode Print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) return io::kExitDone;
  return Fail(io::kExitRejected, absl::ErrnoToStatus(errno, "cannot write the standard output"));
}

io::ExitCode Report(const io::Diagnostics& diagnostics, const io::Source& source,
                    const SourceFlags& flags) {
  if (flags.diagnostics == "text") {
    io::PrintDiagnostics(diagnostics, source);
  } else if (Print(io::FormatDiagnosticsAsJson(diagnostics)) != io::kExitDone) {
    return io::kExitRejected;
  }
  return io::HasErrors(diagnostics) ? io::kExitRejected : io::kExitDone;
}

absl::StatusOr<Client> Connect(const ServiceFlags& flags) {
  return Client::Create({.server = flags.server});
}

CallOptions CallOptionsFor(const ServiceFlags& flags) {
  if (!flags.timeout_seconds) return {};
  return {.deadline = absl::Now() + absl::Seconds(*flags.timeout_seconds)};
}

absl::Status CheckOutput(const std::string& output, std::span<const std::string> others) {
  const std::filesystem::path resolved = Resolved(output);
  std::error_code error;
  if (resolved.empty() || std::filesystem::is_other(resolved, error)) return absl::OkStatus();
  for (const std::string& other : others) {
    if (Resolved(other) == resolved) {
      return absl::InvalidArgumentError(absl::StrCat("writing ", output, " would replace ", other));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> MessageAsJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(message, &json, options);
  if (!status.ok()) return absl::InternalError(status.ToString());
  return json;
}

std::string EntryName(const std::string& flag) {
  return io::Printable(flag.starts_with('@') ? flag.substr(1) : flag);
}

}  // namespace kiln::cli
