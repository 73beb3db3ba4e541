#ifndef KILN_TESTS_BENCH_MEASURE_H_
#define KILN_TESTS_BENCH_MEASURE_H_

#include <chrono>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "kiln/client.h"

namespace kiln::bench {

class Stopwatch {
 public:
  double Micros() const {
    return std::chrono::duration<double, std::micro>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

struct TimedCompile {
  v1::CompileResponse response;
  double micros = 0;  // From the call to the parsed response.
};

// Fails unless the response has an artifact and came from `origin`.
inline absl::StatusOr<TimedCompile> TimeCompile(const Client& client,
                                                const v1::CompileRequest& request,
                                                v1::Origin origin) {
  const Stopwatch stopwatch;
  absl::StatusOr<v1::CompileResponse> response = client.Compile(request);
  const double micros = stopwatch.Micros();
  if (!response.ok()) return response.status();
  if (!response->has_artifact()) return absl::InvalidArgumentError(response->DebugString());
  if (response->stats().origin() != origin || response->stats().kernels_reused() != 0) {
    return absl::InternalError("the wrong work was timed: " + response->stats().ShortDebugString());
  }
  return TimedCompile{*std::move(response), micros};
}

}  // namespace kiln::bench

#endif  // KILN_TESTS_BENCH_MEASURE_H_
