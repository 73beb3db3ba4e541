// Kiln's half of cold_compile.py. For each path on stdin, it compiles that file through a daemon
// that has no caches, and prints one line of JSON.

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string>

#include "absl/strings/str_format.h"
#include "tests/bench/measure.h"
#include "tests/e2e/process.h"

int main() {
  namespace v1 = kiln::v1;
  // With one worker, the assembler's times never overlap, and so can be taken from the wall time.
  const kiln::e2e::Daemon daemon(
      {"--workers", "1", "--result-memory", "0", "--kernel-memory", "0"});
  for (std::string path; std::getline(std::cin, path);) {
    v1::CompileRequest request;
    request.mutable_program()->set_path(path);
    request.mutable_program()->set_text(kiln::e2e::Contents(path));
    request.add_targets("sm_90");
    const auto timed = kiln::bench::TimeCompile(daemon.client(), request, v1::ORIGIN_COMPILED);
    if (!timed.ok()) {
      std::cerr << timed.status() << "\n";
      return EXIT_FAILURE;
    }

    uint32_t registers = 0;
    uint32_t spill_bytes = 0;
    for (const v1::Kernel& kernel : timed->response.artifact().targets(0).kernels()) {
      registers = std::max(registers, kernel.binary().registers());
      spill_bytes += kernel.binary().spill_bytes();
    }
    const v1::CompileStats& stats = timed->response.stats();
    std::cout << absl::StrFormat(R"({"wall_micros": %f, "plan_micros": %d, "assemble_micros": %d, )"
                                 R"("registers": %d, "spill_bytes": %d})",
                                 timed->micros, stats.plan_micros(), stats.assemble_micros(),
                                 registers, spill_bytes)
              << "\n"
              << std::flush;
  }
  return EXIT_SUCCESS;
}
