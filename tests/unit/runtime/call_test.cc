// What a call must satisfy before anything is launched.

#include <gtest/gtest.h>

#include <random>

#include "kiln/executable.h"
#include "tests/support/outcome.h"
#include "tests/unit/runtime/artifacts.h"

namespace kiln::test {
namespace {

// @f(%k: i64, %x: f32[n], unaligned %y: f32[(n + 1) * k], inout %z: f32[4], %c: bool)
//     -> (f32[n / k - 1], f32[4]) assume(n <= 100), with 32 bytes of workspace
class Call : public testing::Test {
 protected:
  std::string Run() {
    const absl::Status status = executable.Run(arguments, results, workspace);
    EXPECT_EQ(device.log.empty(), !status.ok());
    device.log.clear();
    return Outcome(status);
  }

  LoggingDevice device;
  Executable executable = *Executable::Load(MakeArtifact(R"(
      extents [{ symbol: 'n' }, { symbol: 'k' }, { constant: 1 }, { constant: 4 }, { constant: 100 },
               { operation { op: EXTENT_OPERATOR_ADD left: 0 right: 2 } },
               { operation { op: EXTENT_OPERATOR_MUL left: 5 right: 1 } },
               { operation { op: EXTENT_OPERATOR_FLOOR_DIV left: 0 right: 1 } },
               { operation { op: EXTENT_OPERATOR_SUB left: 7 right: 2 } }]
      symbols [{ name: 'n' parameter: 1 axis: 0 }, { name: 'k' parameter: 0 }]
      parameters { name: 'k' type { dtype: DTYPE_I64 } by_value: true }
      parameters { name: 'x' type { dtype: DTYPE_F32 extents: 0 } }
      parameters { name: 'y' type { dtype: DTYPE_F32 extents: 6 } unaligned: true }
      parameters { name: 'z' type { dtype: DTYPE_F32 extents: 3 } access: ACCESS_INOUT }
      parameters { name: 'c' type { dtype: DTYPE_BOOL } by_value: true }
      results { type { dtype: DTYPE_F32 extents: 8 } }
      results { type { dtype: DTYPE_F32 extents: 3 } parameter: 3 }
      assumptions { left: 0 comparison: COMPARISON_LE right: 4
                    location { file: 'f.kir' line: 2 column: 5 } })",
                                                         R"(
      workspace_bytes { constant: 32 } blocks { steps { launch {} } })"),
                                            device);
  std::vector<Argument> arguments = {
      Argument::Scalar(v1::DTYPE_I64, 2), Argument::Tensor(v1::DTYPE_F32, {8}, 0x100),
      Argument::Tensor(v1::DTYPE_F32, {18}, 0x204), Argument::Tensor(v1::DTYPE_F32, {4}, 0x300),
      Argument::Scalar(v1::DTYPE_BOOL, 1)};
  std::vector<DeviceBuffer> results = {{0x400, 12}, {}};
  DeviceBuffer workspace = {0x500, 32};
};

TEST_F(Call, LayoutNeedsNoAddresses) {
  for (const int i : {1, 2, 3}) arguments[i].value = 0;
  const absl::StatusOr<CallLayout> layout = executable.Layout(arguments);
  ASSERT_TRUE(Succeeds(layout));
  EXPECT_EQ(layout->workspace_bytes, 32);
  EXPECT_EQ(layout->results[0].shape, std::vector<int64_t>{3});
  EXPECT_EQ(layout->results[0].bytes, 12);
  EXPECT_EQ(layout->results[0].argument, std::nullopt);
  EXPECT_EQ(layout->results[1].argument, 3);
}

TEST_F(Call, CountsMustMatch) {
  results.pop_back();
  EXPECT_EQ(Run(), "@f has 2 results, but got buffers for 1");
  arguments.pop_back();
  EXPECT_EQ(Run(), "@f takes 5 arguments, but got 4");
}

TEST_F(Call, TypesMustMatch) {
  arguments[2].shape = {17};
  EXPECT_EQ(Run(), "%y must be f32[(n + 1) * k], but is f32[17]; n = 8 (axis 0 of %x), k = 2");
  arguments[1].shape = {-1};
  EXPECT_EQ(Run(), "%x must be f32[n], but is f32[-1], which no tensor can be");
  arguments[1].shape = {2, 4};
  EXPECT_EQ(Run(), "%x must be f32[n], but is f32[2, 4]");
  arguments[0].by_value = false;
  EXPECT_EQ(Run(), "%k must be passed by value");
  arguments[0].dtype = v1::DTYPE_I32;
  EXPECT_EQ(Run(), "%k must be i64, but is i32");
}

TEST_F(Call, ScalarsMustBeValid) {
  arguments[0].value = -2;
  EXPECT_EQ(Run(), "%k is -2, but it is an extent and cannot be negative");
  arguments[4].value = 2;
  EXPECT_EQ(Run(), "%c is 2, but a bool is 0 or 1");
}

TEST_F(Call, ABrokenAssumptionShowsItsValues) {
  arguments[1].shape = {101};
  EXPECT_EQ(Run(), "@f assumes n <= 100 (f.kir:2:5), which does not hold; n = 101 (axis 0 of %x)");
}

TEST_F(Call, ResultsMustHaveAShape) {
  arguments[0].value = 9;
  arguments[2].shape = {81};
  EXPECT_EQ(
      Run(),
      "result 0 is f32[n / k - 1], and no tensor can be f32[-1]; n = 8 (axis 0 of %x), k = 9");
  arguments[0].value = 0;
  arguments[2].shape = {0};
  EXPECT_EQ(Run(),
            "result 0 is f32[n / k - 1], which overflows or divides by zero; "
            "n = 8 (axis 0 of %x), k = 0");
}

TEST_F(Call, MemoryMustBeThereAndAligned) {
  workspace.bytes = 31;
  EXPECT_EQ(Run(), "the workspace needs 32 bytes, but its buffer has 31");
  results[0].address = 0x408;
  EXPECT_EQ(Run(), "result 0 is at 0x408, which is not a multiple of 16 bytes");
  arguments[3].value = -16;
  EXPECT_EQ(Run(), "%z (16 bytes at 0xfffffffffffffff0) runs past the last address");
  arguments[2].value = 0x202;
  EXPECT_EQ(Run(), "%y is at 0x202, which is not a multiple of 4 bytes");
  arguments[1].value = 0;
  EXPECT_EQ(Run(), "%x is a null pointer");
}

TEST_F(Call, AnEmptyTensorMayBeAnywhere) {
  arguments[0].value = 8;
  arguments[2] = Argument::Tensor(v1::DTYPE_F32, {72}, 0x1000);
  for (const DeviceAddress address : {0, 0x301}) {
    results[0] = {address, 0};
    EXPECT_EQ(Run(), "OK");
  }
}

TEST_F(Call, OverlapNamesBothSides) {
  arguments[3].value = 0x110;
  EXPECT_EQ(Run(),
            "%x (32 bytes at 0x100) overlaps %z (16 bytes at 0x110), and the call writes %z");
}

TEST_F(Call, OverlapAgreesWithComparingEveryPair) {
  DeviceAddress* const addresses[] = {&arguments[1].value, &arguments[2].value, &arguments[3].value,
                                      &results[0].address, &workspace.address};
  constexpr uint64_t kBytes[] = {32, 72, 16, 12, 32};
  constexpr int kFirstWritten = 2;
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    for (DeviceAddress* address : addresses) *address = 16 * (1 + random() % 20);
    bool overlap = false;
    for (int i = kFirstWritten; i < 5; ++i) {
      for (int j = 0; j < i; ++j) {
        overlap |=
            *addresses[i] < *addresses[j] + kBytes[j] && *addresses[j] < *addresses[i] + kBytes[i];
      }
    }
    ASSERT_EQ(Run() == "OK", !overlap);
    accepted += overlap ? 0 : 1;
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace kiln::test
