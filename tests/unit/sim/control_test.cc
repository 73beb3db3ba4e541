// Divergence, reconvergence and waiting.

#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"
#include "client/sim/options.h"
#include "tests/unit/sim/fixture.h"

namespace kiln::sim_test {
namespace {

using ControlTest = SimTest;

TEST_F(ControlTest, ReconvergesWhenTheJoinComesFirstInTheText) {
  ASSERT_THAT(RunSnippet(R"(
          setp.lt.u32 %p0, %t, 8; @%p0 bra side;
    join: activemask.b32 %r0; st.global.u32 [%mine], %r0; ret;
    side: activemask.b32 %r1; st.global.u32 [%mine+128], %r1; bra join;)",
                         Shape(32)),
              Succeeds());
  EXPECT_THAT(Download<uint32_t>(buffer, 32), Each(0xffffffff));
  EXPECT_THAT(Download<uint32_t>(buffer + 128, 8), Each(0xff));
}

TEST_F(ControlTest, LanesThatContinueEarlyWaitForTheIteration) {
  ASSERT_THAT(RunSnippet(R"(
          mov.u32 %r0, 0; mov.u32 %r2, -1; setp.lt.u32 %p0, %t, 8;
    loop: activemask.b32 %r1; and.b32 %r2, %r2, %r1;
          add.u32 %r0, %r0, 1; setp.gt.u32 %p1, %r0, 3; @%p1 bra done;
          @%p0 bra loop;
          add.u32 %r3, %r3, 1; bra loop;
    done: st.global.u32 [%mine], %r2;)",
                         Shape(32)),
              Succeeds());
  EXPECT_THAT(Download<uint32_t>(buffer, 32), Each(0xffffffff));
}

// Each block hashes the state, and goes to the end or to one of two random blocks. Most such graphs
// are irreducible.
TEST_F(ControlTest, RandomGraphsRunRightAndReconverge) {
  constexpr uint32_t kBlocks = 7;
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    std::vector<std::array<uint32_t, 2>> edges(kBlocks);
    std::string body = "mov.u32 %r0, %t; bra L3;\n";
    for (uint32_t block = 0; block < kBlocks; ++block) {
      for (uint32_t& edge : edges[block]) edge = random() % kBlocks;
      absl::StrAppend(&body, "L", block, ": mad.lo.u32 %r0, %r0, 1664525, ", 1013904223 + 2 * block,
                      "; setp.lt.u32 %p0, %r0, 0x10000000; @%p0 bra end;",
                      "setp.lt.s32 %p0, %r0, 0; @%p0 bra L", edges[block][0], "; bra L",
                      edges[block][1], ";\n");
      if (block == 2)
        body += "end: activemask.b32 %r1; xor.b32 %r0, %r0, %r1; st.u32 [%mine], %r0; ret;\n";
    }
    std::vector<uint32_t> want(64);
    std::iota(want.begin(), want.end(), 0);
    for (uint32_t& state : want) {
      for (uint32_t block = 3;; block = edges[block][state >> 31 ^ 1]) {
        state = state * 1664525 + 1013904223 + 2 * block;
        if (state < 0x10000000) break;
      }
      state = ~state;
    }
    ASSERT_THAT(RunSnippet(body, Shape(64)), Succeeds());
    ASSERT_EQ(Download<uint32_t>(buffer, 64), want) << body;
  }
}

TEST_F(ControlTest, InnerScopesShadowRegistersLabelsAndVariables) {
  const std::string pasted = R"({
      .reg .b32 %r<2>; .local .align 4 .b8 depot[4];
      mov.u32 %r1, 100; st.local.u32 [depot], %r1; bra skip; trap;
      skip: ld.local.u32 %r0, [depot]; add.u32 %r2, %r2, %r0;
    })";
  ASSERT_THAT(RunSnippet("mov.u32 %r1, 1; mov.u32 %r2, 0;" + pasted + pasted +
                         "{ bra skip; } trap; skip: st.v2.u32 [%base], {%r1, %r2};"),
              Succeeds());
  EXPECT_THAT(Download<int>(buffer, 2), ElementsAre(1, 200));
}

TEST_F(ControlTest, ALateRegisterSurvivesAnEarlierScope) {
  ASSERT_THAT(RunSnippet(R"(
          mov.pred %p0, 1;
    loop: { .reg .b32 inner; mov.u32 inner, 5; }
          .reg .b32 late; @%p0 mov.u32 late, 7;
          not.pred %p0, %p0; @!%p0 bra loop;
          st.u32 [%base], late;)"),
              Succeeds());
  EXPECT_THAT(Download<int>(buffer, 1), ElementsAre(7));
}

TEST_F(ControlTest, ShufflePartnersMeetFromDifferentBranches) {
  ASSERT_THAT(RunSnippet(R"(
          setp.eq.u32 %p0, %t, 0; @%p0 bra side;
          mov.u32 %r1, 11; shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1; bra join;
    side: mov.u32 %r2, 22; shfl.sync.bfly.b32 %r0, %r2, 1, 31, -1;
    join: st.global.u32 [%mine], %r0;)",
                         Shape(2)),
              Succeeds());
  EXPECT_THAT(Download<int>(buffer, 2), ElementsAre(11, 22));
}

TEST_F(ControlTest, BarriersDoNotWaitForThreadsThatExited) {
  ASSERT_THAT(RunSnippet(R"(
    setp.ge.u32 %p0, %t, 40; @%p0 ret;
    bar.red.popc.u32 %r0, 0, !%p0; st.global.u32 [%mine], %r0;)",
                         Shape(128)),
              Succeeds());
  EXPECT_THAT(Download<int>(buffer, 40), Each(40));
}

TEST_F(ControlTest, AWarpMayWaitForALaterOne) {
  ASSERT_THAT(RunSnippet(R"(
          setp.eq.u32 %p0, %t, 32;
          @%p0 st.u32 [%base+4], 9; @%p0 st.release.cta.u32 [%base], 1;
    wait: ld.acquire.cta.u32 %r0, [%base]; setp.eq.u32 %p1, %r0, 0; @%p1 bra wait;
          ld.u32 %r1, [%base+4]; st.u32 [%mine+8], %r1;)",
                         Shape(33)),
              Succeeds());
  EXPECT_THAT(Download<int>(buffer + 8, 33), Each(9));
}

TEST_F(ControlTest, BadWaitsFail) {
  const auto run = [&](const std::string& body) {
    return RunSnippet("setp.lt.u32 %p0, %t, 16;" + body, Shape(64));
  };
  EXPECT_THAT(run("@%p0 bar.sync 0; bar.sync 0;"), FailsWith("not reached by all threads"));
  EXPECT_THAT(run("@%p0 barrier.sync 0; @!%p0 barrier.sync 1;"), FailsWith("not reached by all"));
  EXPECT_THAT(run("@%p0 barrier.sync 0; @!%p0 barrier.sync 0;"), Succeeds());
  EXPECT_THAT(run("@%p0 bar.warp.sync -1; bar.sync 0;"), FailsWith("deadlock"));
  EXPECT_THAT(run("@%p0 shfl.sync.down.b32 %r0, %t, 1, 31, -1;"), FailsWith("inactive lane 16"));
  EXPECT_THAT(run("vote.sync.any.pred %p1, %p0, 0xffff;"), FailsWith("not in its own member mask"));
}

TEST_F(ControlTest, AnEndlessKernelFails) {
  device = sim::CreateSimulator({.block_budget = 1000});
  EXPECT_THAT(RunSnippet("again: bra again;"), FailsWith("seems endless"));
}

}  // namespace
}  // namespace kiln::sim_test
