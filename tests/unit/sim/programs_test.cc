// Runs what nvcc made of programs.cu.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "tests/unit/sim/fixture.h"
#include "tests/unit/sim/portable.h"

namespace kiln::sim_test {
namespace {

struct MathFunction {
  std::string name;
  double (*reference)(double, double);
  int ulps;
};

class ProgramTest : public SimTest {
 protected:
  template <typename T>
  void CheckMath(const MathFunction& function, const std::string& suffix) {
    constexpr T kInfinity = std::numeric_limits<T>::infinity();
    std::vector<T> xs = {0,
                         -T{0},
                         1,
                         -1,
                         kInfinity,
                         -kInfinity,
                         NAN,
                         std::numeric_limits<T>::denorm_min(),
                         std::numeric_limits<T>::max(),
                         2.5,
                         1e22F};
    std::uniform_real_distribution<T> unit(-1, 1);
    while (xs.size() < 256)
      xs.push_back(std::ldexp(unit(random), xs.size() % 2 == 0 ? 2 : 40 * unit(random)));
    std::vector<T> ys = xs;
    std::shuffle(ys.begin(), ys.end(), random);
    const DeviceAddress out = Allocate(xs.size() * sizeof(T));
    ASSERT_THAT(RunProgram(function.name + suffix, Shape(128, 2), {Upload(xs), Upload(ys), out}),
                Succeeds());
    const std::vector<T> results = Download<T>(out, xs.size());
    for (size_t i = 0; i < xs.size(); ++i) {
      const auto want = static_cast<T>(function.reference(xs[i], ys[i]));
      if (results[i] == want || (std::isnan(want) && std::isnan(results[i]))) continue;
      const T ulp = std::abs(want) - std::nextafter(std::abs(want), want == 0 ? T{-1} : T{0});
      // The host's f64 functions err too.
      const int allowed = function.ulps + (function.ulps > 0 && sizeof(T) == 8 ? 2 : 0);
      EXPECT_TRUE(std::isfinite(want) && std::abs(results[i] - want) <= allowed * ulp)
          << function.name << suffix << "(" << xs[i] << ", " << ys[i] << ") is " << results[i]
          << ", not " << want;
    }
  }

  // The reference rounds through f32, which is exact enough for one sum or product.
  template <typename Half>
  void CheckPairs(const std::string& kernel) {
    std::vector<Half> in;
    while (in.size() < 4096) {
      const auto value = std::bit_cast<Half>(static_cast<uint16_t>(random()));
      if (std::isfinite(static_cast<float>(value))) in.push_back(value);
    }
    const DeviceAddress out = Allocate(in.size() * 4);
    ASSERT_THAT(RunProgram(kernel, Shape(1024), {Upload(in), out}), Succeeds());
    const std::vector<Half> results = Download<Half>(out, in.size() * 2);
    for (size_t i = 0; i < in.size() / 2; ++i) {
      const float a = in[i / 2 * 4 + i % 2];
      const float b = in[i / 2 * 4 + i % 2 + 2];
      const float want[] = {a + b, a * -b, std::max(a, std::abs(b)), a < b ? 1.0F : 0.0F};
      for (size_t op = 0; op < 4; ++op) {
        ASSERT_EQ(static_cast<float>(results[i / 2 * 8 + op * 2 + i % 2]),
                  static_cast<float>(Half(want[op])))
            << kernel << " op " << op << " on " << a << ", " << b;
      }
    }
  }

  std::mt19937_64 random{1};
};

TEST_F(ProgramTest, IntegersAgreeWithTheHost) {
  const std::vector<uint64_t> edges = {0,          1,          255,        0x7fffffff,
                                       0x80000000, 0xffffffff, 1ULL << 63, ~0ULL};
  std::vector<uint64_t> a(512);
  std::vector<uint64_t> b(512);
  std::vector<uint64_t> want(512 * kIntegerResults);
  for (size_t i = 0; i < a.size(); ++i) {
    a[i] = i < 64 ? edges[i / 8] : random();
    b[i] = i < 64 ? edges[i % 8] : random() >> (i % 64);
    IntegerOps(a[i], b[i], &want[i * kIntegerResults]);
  }
  const DeviceAddress out = Allocate(want.size() * 8);
  ASSERT_THAT(RunProgram("integers", Shape(128, 4), {Upload(a), Upload(b), out}), Succeeds());
  EXPECT_EQ(Download<uint64_t>(out, want.size()), want);
}

TEST_F(ProgramTest, LibdeviceStaysWithinItsBounds) {
#define KILN_REFERENCE(name, single, wide, ulps) \
  {#name, [](double x, [[maybe_unused]] double y) { return wide; }, ulps},
  const MathFunction functions[] = {KILN_MATH_FUNCTIONS(KILN_REFERENCE)};
#undef KILN_REFERENCE
  for (const MathFunction& function : functions) {
    CheckMath<float>(function, "_f32");
    CheckMath<double>(function, "_f64");
  }
}

TEST_F(ProgramTest, NarrowingAgreesWithCudasHostCode) {
  std::vector<float> in = {0,     -0.0F,     INFINITY, -INFINITY, NAN,
                           65504, 65519.99F, 65520,    0x1p-25F,  0x1p-149F};
  // Clearing low bits makes ties and exact values common.
  while (in.size() < 4096)
    in.push_back(std::bit_cast<float>(static_cast<uint32_t>(random() << (in.size() % 17))));
  std::vector<uint16_t> halves;
  std::vector<uint16_t> bfloats;
  for (float x : in) {
    for (__half half :
         {__float2half_rn(x), __float2half_rz(x), __float2half_rd(x), __float2half_ru(x)}) {
      halves.push_back(std::bit_cast<uint16_t>(half));
    }
    for (__nv_bfloat16 bfloat : {__float2bfloat16_rn(x), __float2bfloat16_rz(x),
                                 __float2bfloat16_rd(x), __float2bfloat16_ru(x)}) {
      bfloats.push_back(std::bit_cast<uint16_t>(bfloat));
    }
  }
  const DeviceAddress out = Allocate(in.size() * 16);
  const DeviceAddress bfloat_out = out + in.size() * 8;
  ASSERT_THAT(RunProgram("narrow", Shape(256, 16), {Upload(in), out, bfloat_out}), Succeeds());
  EXPECT_EQ(Download<uint16_t>(out, halves.size()), halves);
  EXPECT_EQ(Download<uint16_t>(bfloat_out, bfloats.size()), bfloats);
}

TEST_F(ProgramTest, PackedArithmeticAgreesWithTheHost) {
  CheckPairs<__half>("half_pairs");
  CheckPairs<__nv_bfloat16>("bfloat_pairs");
}

TEST_F(ProgramTest, DivergentLoopsAgreeWithTheHost) {
  ASSERT_THAT(RunProgram("wander", Shape(50, 3), {buffer}), Succeeds());
  const std::vector<uint32_t> results = Download<uint32_t>(buffer, 150);
  for (uint32_t i = 0; i < results.size(); ++i) EXPECT_EQ(results[i], Wander(i)) << i;
}

TEST_F(ProgramTest, WarpCollectives) {
  ASSERT_THAT(RunProgram("warp_ops", Shape(32), {buffer}), Succeeds());
  const std::vector<int> out = Download<int>(buffer, 256);
  for (int lane = 0; lane < 32; ++lane) {
    std::vector<int> column(8);
    for (int row = 0; row < 8; ++row) column[row] = out[row * 32 + lane];
    EXPECT_THAT(column,
                ElementsAre(lane % 8 < 3 ? lane : lane - 3, lane % 16 < 11 ? lane + 5 : lane,
                            lane ^ 9, lane / 4 * 4 + 2, 0x11111111, 1, lane < 8 ? 28 : -31, 5));
  }
}

TEST_F(ProgramTest, TheLastBlockMayReadWhatOthersFenced) {
  std::vector<int> in(640);
  std::iota(in.begin(), in.end(), 1);
  const auto run = [&](uint64_t fenced) {
    return RunProgram("grid_sum", Shape(128, 5, 512),
                      {Upload(in), Allocate(20), Zeros(4), buffer, fenced});
  };
  ASSERT_THAT(run(1), Succeeds());
  EXPECT_THAT(Download<int>(buffer, 1), ElementsAre(640 * 641 / 2));
  EXPECT_THAT(run(0), FailsWith("race with the write by block (0, 0, 0), thread (0, 0, 0)"));
}

TEST_F(ProgramTest, TransposeNeedsItsBarrierAndItsPadding) {
  std::vector<float> in(1024);
  std::iota(in.begin(), in.end(), 0.0F);
  const LaunchShape shape = {.block = {32, 32, 1}};
  ASSERT_THAT(RunProgram("transpose", shape, {Upload(in), buffer, 1}), Succeeds());
  EXPECT_EQ(LastStats().shared_conflicts, 32 * 31);
  const std::vector<float> out = Download<float>(buffer, 1024);
  for (int i = 0; i < 1024; ++i) ASSERT_EQ(out[i], in[i % 32 * 32 + i / 32]);

  ASSERT_THAT(RunProgram("transpose_padded", shape, {Upload(in), buffer}), Succeeds());
  EXPECT_EQ(LastStats().shared_conflicts, 0);
  EXPECT_THAT(RunProgram("transpose", shape, {Upload(in), buffer, 0}), FailsWith("shared address"));
}

TEST_F(ProgramTest, Atomics) {
  const DeviceAddress sum = Zeros(4);
  ASSERT_THAT(RunProgram("atomics", Shape(70, 3), {buffer, sum}), Succeeds());
  EXPECT_THAT(Download<int>(buffer, 5), ElementsAre(210, -209, 7, 7, 1));
  EXPECT_THAT(Download<float>(sum, 1), ElementsAre(105));
}

TEST_F(ProgramTest, LanesOfOneWarpCanShareALock) {
  ASSERT_THAT(RunProgram("locked_count", Shape(40, 2), {Zeros(4), buffer}), Succeeds());
  EXPECT_THAT(Download<int>(buffer, 1), ElementsAre(80));
}

TEST_F(ProgramTest, CallsWithStructsAndGenericPointers) {
  ASSERT_THAT(RunProgram("calls", Shape(64), {Upload<int>({10}), buffer}), Succeeds());
  const std::vector<double> out = Download<double>(buffer, 64);
  const int weights[] = {2, 3, 5, 7};
  const int fetched[] = {10, 100, 1000};
  for (int t = 0; t < 64; ++t) {
    EXPECT_EQ(out[t], fetched[t % 3] + weights[t % 4] + (t % 2 == 0 ? weights[t % 4] - 1 : -0.5))
        << t;
  }
}

TEST_F(ProgramTest, VectorAccessesAreChecked) {
  const auto copy = [&](DeviceAddress from, DeviceAddress to) {
    return RunProgram("copy_vectors", Shape(32, 2), {from, to});
  };
  EXPECT_THAT(copy(buffer, Allocate(1024)), Succeeds());
  EXPECT_THAT(copy(buffer, Allocate(1023)), FailsWith("out of bounds: offset 1008 in"));
  EXPECT_THAT(copy(buffer + 8, Allocate(1024)), FailsWith("misaligned"));
  EXPECT_THAT(copy(Allocate(1024), buffer), FailsWith("uninitialized"));
  EXPECT_THAT(copy(buffer, buffer), FailsWith("read-only"));
}

}  // namespace
}  // namespace kiln::sim_test
