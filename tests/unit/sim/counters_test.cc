#include <array>

#include "tests/unit/sim/fixture.h"

namespace kiln::sim_test {
namespace {

class CounterTest : public SimTest {
 protected:
  // accesses, access_bytes, request_sectors and unique_sectors.
  static std::array<uint64_t, 4> Traffic(const LaunchStats& stats) {
    return {stats.accesses, stats.access_bytes, stats.request_sectors, stats.unique_sectors};
  }

  LaunchStats Count(const std::string& body, const LaunchShape& shape = Shape(32)) {
    EXPECT_THAT(RunSnippet(body, shape), Succeeds());
    return LastStats();
  }

  // Of one access by each lane, `stride` bytes apart.
  uint64_t Conflicts(const std::string& access, int stride) {
    return Count(".shared .align 16 .b8 big[8192]; mov.u32 %r0, big; mad.lo.u32 %r0, %t, " +
                 std::to_string(stride) + ", %r0;" + access)
        .shared_conflicts;
  }
};

TEST_F(CounterTest, BlocksAndInstructions) {
  const LaunchStats stats = Count("ret;", {.grid = {2, 3, 4}, .block = {5, 7, 1}});
  EXPECT_EQ(stats.kernel, "k");
  EXPECT_EQ(stats.blocks, 24);
  EXPECT_EQ(stats.instructions, 24 * 35 * 5);
  EXPECT_TRUE(device->TakeStats().empty());

  // A false guard still counts; code that a thread jumps over does not.
  EXPECT_EQ(Count("setp.lt.u32 %p0, %t, 8; @%p0 bra end; mov.b64 {%r0, %r1}, %base; end: ret;")
                .instructions,
            32 * 7 + 24);
  EXPECT_EQ(
      Count("mov.u32 %r0, 0; top: add.u32 %r0, %r0, 1; setp.le.u32 %p0, %r0, %t; @%p0 bra top;")
          .instructions,
      32 * 5 + 3 * (32 * 33 / 2));
}

TEST_F(CounterTest, GlobalTraffic) {
  const std::string load = "ld.global.u32 %r0, [%mine];";
  EXPECT_THAT(Traffic(Count(load)), ElementsAre(32, 128, 4, 4));
  EXPECT_THAT(Traffic(Count(load + load, Shape(32, 3))), ElementsAre(192, 768, 24, 4));
  EXPECT_THAT(Traffic(Count(load + "st.u32 [%mine], 0;")), ElementsAre(64, 256, 8, 8));
  EXPECT_THAT(Traffic(Count("ld.u32 %r0, [%mine+4];")), ElementsAre(32, 128, 5, 5));
  EXPECT_THAT(Traffic(Count("ld.u8 %r0, [%base];", Shape(64))), ElementsAre(64, 64, 2, 1));
  EXPECT_THAT(Traffic(Count("setp.lt.u32 %p0, %t, 9; @%p0 " + load)), ElementsAre(9, 36, 2, 2));
  EXPECT_THAT(Traffic(Count("mad.wide.u32 %d0, %t, 128, %base; st.v2.u64 [%d0], {0, 0};")),
              ElementsAre(32, 512, 32, 32));
  EXPECT_THAT(
      Traffic(Count("and.b32 %r0, %t, 1; mad.wide.u32 %d0, %r0, 64, %base; ld.u8 %r0, [%d0];")),
      ElementsAre(32, 32, 2, 2));
  EXPECT_THAT(Traffic(Count("red.add.u32 [%base], 1;")), ElementsAre(64, 256, 2, 2));
  EXPECT_THAT(Traffic(Count("st.shared.u8 [tile], 0;", Shape(1))), Each(0));
}

TEST_F(CounterTest, SharedConflicts) {
  EXPECT_EQ(Conflicts("st.shared.u8 [%r0], 0;", 1), 0);
  EXPECT_EQ(Conflicts("st.shared.u32 [%r0], 0;", 4), 0);
  EXPECT_EQ(Conflicts("st.shared.u32 [%r0], 0;", 8), 1);
  EXPECT_EQ(Conflicts("st.shared.u32 [%r0], 0;", 128), 31);
  EXPECT_EQ(Conflicts("st.shared.u32 [%r0], 0;", 132), 0);
  EXPECT_EQ(Conflicts("st.shared.u64 [%r0], 0;", 8), 0);
  EXPECT_EQ(Conflicts("st.shared.u64 [%r0], 0;", 16), 2);
  EXPECT_EQ(Conflicts("st.shared.v2.u64 [%r0], {0, 0};", 16), 0);
  EXPECT_EQ(Conflicts("st.shared.v2.u64 [%r0], {0, 0};", 128), 28);
  EXPECT_EQ(Conflicts("st.shared.u32 [%r0], 0; bar.sync 0; ld.shared.u32 %r1, [big];", 4), 0);
}

TEST_F(CounterTest, OnlyCopiesWithinTheDeviceAreListed) {
  ASSERT_THAT(device->Clear(buffer, 100, nullptr), Succeeds());
  ASSERT_THAT(device->Copy(buffer + 1024, buffer + 31, 100, nullptr), Succeeds());
  const std::vector<LaunchStats> stats = device->TakeStats();
  ASSERT_EQ(stats.size(), 1);
  EXPECT_EQ(stats[0].blocks, 0);
  EXPECT_EQ(stats[0].instructions, 14);
  EXPECT_THAT(Traffic(stats[0]), ElementsAre(14, 200, 9, 9));
}

}  // namespace
}  // namespace kiln::sim_test
