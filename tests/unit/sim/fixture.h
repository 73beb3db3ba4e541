#ifndef KILN_TESTS_UNIT_SIM_FIXTURE_H_
#define KILN_TESTS_UNIT_SIM_FIXTURE_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kiln/simulator.h"

namespace kiln::sim_test {

using ::testing::Each;
using ::testing::ElementsAre;

MATCHER(Succeeds, "") { return arg.ok(); }

MATCHER_P(FailsWith, text, "") {
  return !arg.ok() && std::string(arg.message()).find(text) != std::string::npos;
}

LaunchShape Shape(uint32_t threads, uint32_t blocks = 1, uint32_t dynamic_shared_bytes = 0);

// A module with the kernel `k`, which runs four instructions and then `body`, from line 10 on.
//
//   %t, %b    the thread's and the block's index
//   %base     the kernel's one parameter
//   %mine     %base + 4 * %t
//   %p0.. %h0.. %r0.. %d0..    registers of 1, 16, 32 and 64 bits
//   tile      256 bytes of shared memory
std::string Snippet(const std::string& body);

class SimTest : public ::testing::Test {
 protected:
  DeviceAddress Allocate(size_t bytes);
  DeviceAddress Zeros(size_t bytes);

  template <typename T>
  DeviceAddress Upload(const std::vector<T>& values) {
    const DeviceAddress address = Allocate(values.size() * sizeof(T));
    EXPECT_THAT(device->CopyToDevice(address, std::as_bytes(std::span(values)), nullptr),
                Succeeds());
    return address;
  }

  template <typename T>
  std::vector<T> Download(DeviceAddress address, size_t count) {
    std::vector<T> values(count);
    EXPECT_THAT(device->CopyToHost(std::as_writable_bytes(std::span(values)), address, nullptr),
                Succeeds());
    return values;
  }

  absl::Status RunModule(const std::string& ptx, const std::string& name, const LaunchShape& shape,
                         const std::vector<uint64_t>& arguments);
  // A kernel of programs.cu.
  absl::Status RunProgram(const std::string& name, const LaunchShape& shape,
                          const std::vector<uint64_t>& arguments);
  // Runs a snippet with `buffer`, which starts as 4,096 bytes of zeros.
  absl::Status RunSnippet(const std::string& body, const LaunchShape& shape = Shape(1));

  LaunchStats LastStats();

  std::unique_ptr<Simulator> device = Simulator::Create();
  DeviceAddress buffer = Zeros(4096);
};

}  // namespace kiln::sim_test

#endif  // KILN_TESTS_UNIT_SIM_FIXTURE_H_
