#include <bit>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <random>
#include <sstream>

#include "tests/unit/sim/fixture.h"

namespace kiln::sim_test {
namespace {

// Small integers are exact in every type, and so are the sums of their products.
uint32_t SingleOf(int value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); }
uint16_t BfloatOf(int value) { return SingleOf(value) >> 16; }
uint16_t HalfOf(int value) {
  if (value == 0) return 0;
  return (value < 0 ? 0x8000 : 0) | ((SingleOf(std::abs(value)) >> 13) - ((127 - 15) << 10));
}
// The tensor cores ignore the last 13 bits.
uint32_t NoisyTf32Of(int value) { return SingleOf(value) | 0x1fff; }

class TritonMatmulTest : public SimTest {
 protected:
  // None is a multiple of the tile.
  static constexpr int kM = 80;
  static constexpr int kN = 112;
  static constexpr int kK = 144;

  static std::string Ptx(const std::string& name) {
    std::ostringstream ptx;
    ptx << std::ifstream("tests/unit/sim/triton/" + name).rdbuf();
    return ptx.str();
  }

  template <typename T>
  absl::Status Multiply(const std::string& ptx, T (*encode)(int), bool transposed) {
    std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    const auto fill = [&](int rows, int columns, std::vector<int>& values) {
      std::vector<T> stored(static_cast<size_t>(rows) * columns);
      for (int i = 0; i < rows * columns; ++i) {
        values.push_back(static_cast<int>(random() % 201) - 100);
        stored[transposed ? i % columns * rows + i / columns : i] = encode(values.back());
      }
      return Upload(stored);
    };
    const DeviceAddress a = fill(kM, kK, a_);
    const DeviceAddress b = fill(kK, kN, b_);
    const uint32_t shared = std::stoul(ptx.substr(ptx.find("bytes: ") + 7));
    return RunModule(ptx, "matmul", {{2, 2, 1}, {128, 1, 1}, shared}, {a, b, c_, kM, kN, kK, 0, 0});
  }

  void ExpectProduct() {
    std::vector<float> expected;
    for (int i = 0; i < kM * kN; ++i) {
      int sum = 0;
      for (int k = 0; k < kK; ++k) sum += a_[i / kN * kK + k] * b_[k * kN + i % kN];
      expected.push_back(static_cast<float>(sum));
    }
    EXPECT_EQ(Download<float>(c_, expected.size()), expected);
  }

 private:
  std::vector<int> a_;
  std::vector<int> b_;
  DeviceAddress c_ = Allocate(sizeof(float) * kM * kN);
};

TEST_F(TritonMatmulTest, F16) {
  ASSERT_THAT(Multiply(Ptx("f16.ptx"), HalfOf, /*transposed=*/false), Succeeds());
  ExpectProduct();
  const LaunchStats stats = LastStats();
  EXPECT_EQ(stats.access_bytes, 2 * 2 * (kM + kN) * kK + 4 * kM * kN);
  EXPECT_EQ(stats.unique_sectors * 32, 2 * (kM + kN) * kK + 4 * kM * kN);
  EXPECT_EQ(stats.shared_conflicts, 0);
}

TEST_F(TritonMatmulTest, TransposedBf16) {
  ASSERT_THAT(Multiply(Ptx("bf16_transposed.ptx"), BfloatOf, /*transposed=*/true), Succeeds());
  ExpectProduct();
}

TEST_F(TritonMatmulTest, Tf32) {
  ASSERT_THAT(Multiply(Ptx("tf32.ptx"), NoisyTf32Of, /*transposed=*/false), Succeeds());
  ExpectProduct();
}

TEST_F(TritonMatmulTest, FailsIfItWaitsForOneGroupTooFew) {
  std::string ptx = Ptx("f16.ptx");
  ++ptx[ptx.find_first_of("0123456789", ptx.find("cp.async.wait_group"))];
  EXPECT_THAT(Multiply(ptx, HalfOf, /*transposed=*/false), FailsWith("unfinished cp.async"));
}

class TensorCoreTest : public SimTest {
 protected:
  // Copies 16 bytes for each thread from `counting` to `big`. %r0 is where, and %r1 is its
  // neighbour's place.
  absl::Status Copy(const std::string& size, const std::string& then, uint32_t threads = 32) {
    return RunModule(Snippet(R"(
      .shared .align 16 .b8 big[1024];
      mov.u32 %r0, big; mad.lo.u32 %r0, %t, 16, %r0; xor.b32 %r2, %t, 1;
      mov.u32 %r1, big; mad.lo.u32 %r1, %r2, 16, %r1;
      mad.wide.u32 %d0, %t, 16, %base; setp.eq.u32 %p0, %t, 1;
      cp.async.cg.shared.global [%r0], [%d0], 16)" +
                             size + ";" + then),
                     "k", Shape(threads), {counting});
  }

  static std::vector<uint16_t> Counting() {
    std::vector<uint16_t> values(512);
    std::iota(values.begin(), values.end(), 0);
    return values;
  }

  DeviceAddress counting = Upload(Counting());
};

TEST_F(TensorCoreTest, ACopyIsReadableOnlyAfterItsWaitAndABarrier) {
  const std::string commit = "cp.async.commit_group;";
  const std::string own = "ld.shared.u32 %r2, [%r0];";
  const std::string other = "ld.shared.u32 %r2, [%r1];";
  const auto unfinished = FailsWith("race with the unfinished cp.async write");
  EXPECT_THAT(Copy("", own), unfinished);
  EXPECT_THAT(Copy("", "st.shared.u8 [%r0+15], 0;"), unfinished);
  EXPECT_THAT(Copy("", commit + "bar.sync 0;" + other), unfinished);
  EXPECT_THAT(Copy("", "cp.async.wait_group 0;" + own), unfinished);
  EXPECT_THAT(Copy("", commit + "cp.async.wait_group 1;" + own), unfinished);
  EXPECT_THAT(Copy("", commit + commit + "cp.async.wait_group 1;" + own), Succeeds());
  EXPECT_THAT(Copy("", "@%p0 cp.async.wait_all; @%p0 " + own), Succeeds());
  EXPECT_THAT(Copy("", "@%p0 cp.async.wait_all;" + own), unfinished);
  EXPECT_THAT(Copy("", "bar.sync 0; cp.async.wait_all;" + other), FailsWith("race with the write"));
  EXPECT_THAT(Copy("", "cp.async.wait_all; bar.sync 0;" + other), Succeeds());
  EXPECT_THAT(Copy("", "cp.async.wait_all; bar.sync 0;" + other +
                           "cp.async.ca.shared.global [%r0], [%d0], 4;"),
              FailsWith("race with the read"));
}

TEST_F(TensorCoreTest, ACopyFillsWithZerosWhatItDoesNotRead) {
  const std::string back =
      "cp.async.wait_all; ld.shared.v2.u64 {%d1, %d2}, [%r0]; st.v2.u64 [%d0], {%d1, %d2};";
  ASSERT_THAT(Copy(", %p0", back, 2), Succeeds());
  EXPECT_EQ(LastStats().access_bytes, 16 + 2 * 16);
  EXPECT_THAT(Download<uint16_t>(counting + 12, 4), ElementsAre(6, 7, 0, 0));
  ASSERT_THAT(Copy(", 14", back, 1), Succeeds());
  EXPECT_THAT(Download<uint16_t>(counting, 8), ElementsAre(0, 1, 2, 3, 4, 5, 6, 0));
  EXPECT_THAT(Copy(", 17", ""), FailsWith("more bytes than it writes"));

  const std::string start = "cp.async.ca.shared.global [tile], [%base+";
  EXPECT_THAT(RunSnippet(start + "4096], 8, 0;"), Succeeds());
  EXPECT_THAT(RunSnippet(start + "4096], 8, 1;"), FailsWith("out of bounds"));
  EXPECT_THAT(RunSnippet(start + "4], 8, 4;"), FailsWith("misaligned"));
}

TEST_F(TensorCoreTest, LdmatrixHandsOutRowsOrColumns) {
  const std::string ready = "cp.async.wait_all; bar.sync 0; ldmatrix.sync.aligned.m8n8";
  const std::string keep = "st.v2.u32 [%d0], {%r2, %r3};";
  // Lane 6 is the third of group 1.
  ASSERT_THAT(Copy("", ready + ".x2.shared.b16 {%r2, %r3}, [%r0];" + keep), Succeeds());
  EXPECT_THAT(Download<uint16_t>(counting + 96, 4), ElementsAre(12, 13, 76, 77));
  counting = Upload(Counting());
  ASSERT_THAT(Copy("", ready + ".x1.trans.shared.b16 {%r2}, [%r0]; mov.u32 %r3, 0;" + keep),
              Succeeds());
  EXPECT_THAT(Download<uint16_t>(counting + 96, 4), ElementsAre(33, 41, 0, 0));
  EXPECT_EQ(LastStats().shared_conflicts, 0);

  ASSERT_THAT(Copy("",
                   "mov.u32 %r1, big; and.b32 %r2, %t, 7;"
                   "mad.lo.u32 %r0, %r2, 128, %r1;" +
                       ready + ".x2.shared.b16 {%r2, %r3}, [%r0];",
                   64),
              Succeeds());
  EXPECT_EQ(LastStats().shared_conflicts, 2 * 2 * 7);
  EXPECT_THAT(Copy("", ready + ".x1.shared.b16 {%r2}, [%r0];", 31), FailsWith("all 32 lanes"));
}

TEST_F(TensorCoreTest, ShortMmaOfHalves) {
  // Each row of A is 1, 2, 1, 2, ... in its upper half and 0 in its lower; B is all 3.
  ASSERT_THAT(RunSnippet(R"(
    mov.b32 %r0, 0x40003c00; mov.b32 %r1, 0; mov.b32 %r2, 0x42004200; mov.b32 %r3, 0f3F800000;
    mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r4, %r5, %r6, %r7}, {%r0, %r1}, {%r2},
      {%r3, %r1, %r3, %r1};
    mad.wide.u32 %d0, %t, 16, %base; st.v4.b32 [%d0], {%r4, %r5, %r6, %r7};)",
                         Shape(32)),
              Succeeds());
  EXPECT_THAT(Download<float>(buffer + 80, 4), ElementsAre(37, 36, 1, 0));
}

TEST_F(TensorCoreTest, ChosenBlocksRunOnMemoryThatIsMostlyUntouched) {
  constexpr uint32_t kBlocks = 1U << 30;
  const DeviceAddress huge = Allocate(size_t{8} * kBlocks);
  const std::string mark = Snippet("mad.wide.u32 %d0, %b, 8, %base; st.u32 [%d0], %b;");
  device->RunOnly({5, -1, kBlocks - 1, kBlocks});
  ASSERT_THAT(RunModule(mark, "k", Shape(1, kBlocks), {huge}), Succeeds());
  EXPECT_EQ(LastStats().accesses, 2);
  EXPECT_THAT(Download<uint32_t>(huge + 40, 1), ElementsAre(5));
  EXPECT_THAT(Download<uint32_t>(huge + size_t{8} * (kBlocks - 1), 1), ElementsAre(kBlocks - 1));
  EXPECT_THAT(RunSnippet("st.u32 [%base], 0;", Shape(1, 9)), FailsWith("by block (5, 0, 0)"));
}

}  // namespace
}  // namespace kiln::sim_test
