// kilnd: reads the command line, and becomes the daemon or one of its workers.

#include <sched.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstring>
#include <iostream>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/build_id.h"
#include "client/io/exit_code.h"
#include "server/daemon.h"
#include "server/worker_main.h"
#include "server/worker_protocol.h"

namespace kiln::server {
namespace {

constexpr char kDefaultAddress[] = "127.0.0.1:5456";
// Each worker keeps tens of megabytes, which a large machine should not spend unasked.
constexpr int kMaxDefaultWorkers = 16;
constexpr int kMaxWorkers = 1024;

int DefaultWorkers() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof(cpus), &cpus) != 0) return kMaxDefaultWorkers;
  return std::min(CPU_COUNT(&cpus), kMaxDefaultWorkers);
}

void AddSeconds(CLI::App& app, const std::string& name, absl::Duration& value,
                const std::string& help) {
  const auto read = [&value](const std::string& text) {
    double seconds = 0;
    if (!absl::SimpleAtod(text, &seconds) || !(seconds >= 0)) {
      throw CLI::ValidationError("expected a number of seconds, not '" + text + "'");
    }
    value = absl::Seconds(seconds);
  };
  app.add_option(name)->description(help)->each(read)->type_name("SECONDS");
}

void AddSize(CLI::App& app, const std::string& name, size_t& value, const std::string& help) {
  app.add_option(name, value, absl::StrCat(help, " (default: ", value >> 20, "MiB)"))
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      // Transforms run last first. CLI11 would wrap a negative number around.
      ->transform(CLI::Validator(
          [](const std::string& text) { return text.starts_with('-') ? "it is negative" : ""; },
          ""))
      ->type_name("SIZE");
}

void AddOptions(CLI::App& app, DaemonOptions& options) {
  const auto read_address = [&options](const std::string& text) {
    absl::StatusOr<internal::Address> address = internal::Address::Parse(text);
    if (!address.ok()) {
      throw CLI::ValidationError(std::string(address.status().message()));
    }
    options.listen = *std::move(address);
  };
  read_address(kDefaultAddress);
  options.service.workers = DefaultWorkers();

  app.set_version_flag("--version",
                       absl::StrCat("kilnd ", KILN_VERSION, " (build ", internal::BuildId(), ")"));
  app.add_option("--listen")
      ->description(absl::StrCat("HOST:PORT or unix:PATH (default: ", kDefaultAddress, ")"))
      ->each(read_address)
      ->type_name("ADDRESS");
  app.add_option("--cache-dir", options.cache_dir,
                 "Folder for cached results; created, but this release caches in memory only")
      ->type_name("DIR");
  app.add_option("--workers", options.service.workers,
                 absl::StrCat("Worker processes (default: one for each CPU, at most ",
                              kMaxDefaultWorkers, ")"))
      ->check(CLI::Range(1, kMaxWorkers).description(""))
      ->type_name("N");
  AddSize(app, "--result-memory", options.service.result_cache_bytes, "Memory for whole results");
  AddSize(app, "--kernel-memory", options.service.kernel_cache_bytes, "Memory for single kernels");
  AddSeconds(app, "--idle-timeout", options.idle_timeout,
             "Leave after this long without a call (default: never)");
  AddSeconds(app, "--drain-timeout", options.drain_timeout,
             absl::StrCat("How long calls in progress may take after SIGTERM (default: ",
                          absl::ToInt64Seconds(options.drain_timeout), ")"));
  app.add_flag("--detach", options.detach, "Return once listening, and go on in the background");
}

int DaemonMain(int argc, char** argv) {
  DaemonOptions options;
  try {
    CLI::App app("Compiles tensor IR to CUDA binaries, as a gRPC service.", "kilnd");
    AddOptions(app, options);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& help_or_version) {
      return app.exit(help_or_version);
    }
  } catch (const CLI::Error& error) {
    std::cerr << "kilnd: error: " << error.what() << "\nTry 'kilnd --help'.\n";
    return io::kExitUsage;
  }

  const absl::Status status = RunDaemon(options);
  if (status.ok()) return io::kExitDone;
  std::cerr << "kilnd: error: " << status.message() << "\n";
  return io::kExitServiceFailed;
}

}  // namespace
}  // namespace kiln::server

int main(int argc, char** argv) {
  if (argc == 2 && std::strcmp(argv[1], kiln::server::kWorkerArgument) == 0) {
    return kiln::server::WorkerMain();
  }
  return kiln::server::DaemonMain(argc, argv);
}
