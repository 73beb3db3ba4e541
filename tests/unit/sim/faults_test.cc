// Planted faults, each beside the nearest program that is right.

#include "absl/strings/str_cat.h"
#include "tests/unit/sim/fixture.h"

namespace kiln::sim_test {
namespace {

using FaultTest = SimTest;

TEST_F(FaultTest, TheMessageSaysWhereAndWhat) {
  const absl::Status status =
      RunSnippet("setp.eq.u32 %p0, %b, 1;\n@%p0 st.global.u32 [%mine+3960], 0;", Shape(64, 2));
  EXPECT_EQ(std::string(status.message()),
            "kernel k: block (1, 0, 0), thread (34, 0, 0), PTX line 11: write of 4 bytes at global "
            "address 0x5000000f00: out of bounds: offset 4096 in an allocation of 4096 bytes");
}

TEST_F(FaultTest, BoundsAreExact) {
  EXPECT_THAT(RunSnippet("st.global.u8 [%base+4095], 0;"), Succeeds());
  EXPECT_THAT(RunSnippet("st.global.u8 [%base+4096], 0;"), FailsWith("out of bounds"));
  EXPECT_THAT(RunSnippet("ld.global.u8 %r0, [%base+-1];"), FailsWith("out of bounds: offset -1"));
  EXPECT_THAT(RunSnippet("mov.u64 %d0, 0; ld.u8 %r0, [%d0];"), FailsWith("out of bounds"));
  EXPECT_THAT(RunSnippet("st.shared.u8 [tile+255], 0;"), Succeeds());
  EXPECT_THAT(RunSnippet(".shared .b8 next[64]; st.shared.u8 [tile+256], 0;"),
              FailsWith("offset 256 in tile"));
  EXPECT_THAT(RunSnippet("st.shared.u8 [tile+-32], 0;"), FailsWith("offset -32 in tile"));
  EXPECT_THAT(RunSnippet(".local .align 4 .b8 depot[6]; st.local.u32 [depot+4], 0;"),
              FailsWith("out of bounds"));
  EXPECT_THAT(RunSnippet("st.shared.u8 [%base], 0;"), FailsWith("out of bounds"));
  EXPECT_THAT(RunProgram("grid_sum", Shape(32, 1, 127), {buffer, 0, 0, 0, 1}),
              FailsWith("of 127 bytes"));
}

TEST_F(FaultTest, OnlyTheDeclaredAlignmentCanBeReliedOn) {
  EXPECT_THAT(RunSnippet("st.global.v2.u32 [%base+4], {0, 0};"), FailsWith("misaligned"));
  EXPECT_THAT(RunSnippet(".shared .align 8 .b8 s[32]; st.shared.u64 [s], 0;"), Succeeds());
  EXPECT_THAT(RunSnippet(".shared .align 4 .b8 s[32]; st.shared.u64 [s], 0;"),
              FailsWith("misaligned"));
}

TEST_F(FaultTest, UninitializedReads) {
  buffer = Allocate(8);
  EXPECT_THAT(RunSnippet("st.u8 [%base], 0; ld.u8 %r0, [%base];"), Succeeds());
  EXPECT_THAT(RunSnippet("ld.u16 %r0, [%base];"), FailsWith("uninitialized"));
  EXPECT_THAT(RunSnippet("red.add.u32 [%base+4], 1;"), FailsWith("uninitialized"));
  // What an earlier block left does not count.
  const std::string first = "setp.eq.u32 %p0, %b, 0;";
  EXPECT_THAT(
      RunSnippet(first + "@%p0 st.shared.u8 [tile], 0; ld.shared.u8 %r0, [tile];", Shape(1, 2)),
      FailsWith("uninitialized"));
  EXPECT_THAT(RunSnippet(first + ".local .b8 x; @%p0 st.local.u8 [x], 0; ld.local.u8 %r0, [x];",
                         Shape(1, 2)),
              FailsWith("uninitialized"));
}

TEST_F(FaultTest, CopiesCarryWhatIsUninitialized) {
  const DeviceAddress partial = Allocate(64);
  ASSERT_THAT(device->Clear(partial, 37, nullptr), Succeeds());
  ASSERT_THAT(device->Copy(buffer + 1, partial, 64, nullptr), Succeeds());
  std::vector<std::byte> host(39);
  EXPECT_THAT(device->CopyToHost(std::span(host).first(38), buffer, nullptr), Succeeds());
  EXPECT_THAT(device->CopyToHost(host, buffer, nullptr), FailsWith("byte 38 is uninitialized"));
}

TEST_F(FaultTest, HostCallsAreChecked) {
  EXPECT_EQ(Allocate(0), 0);
  EXPECT_EQ(Allocate(1) % 256, 0);
  EXPECT_THAT(device->Allocate(~size_t{0}).status(), FailsWith("cannot allocate"));
  EXPECT_THAT(device->Clear(buffer + 1, 4096, nullptr), FailsWith("out of bounds"));
  EXPECT_THAT(device->Copy(buffer, buffer + 7, 8, nullptr), FailsWith("overlap"));
  EXPECT_THAT(device->Free(0), Succeeds());
  EXPECT_THAT(device->Free(buffer + 1), FailsWith("cannot free"));
  EXPECT_THAT(device->Free(buffer), Succeeds());
  EXPECT_THAT(device->Free(buffer), FailsWith("cannot free"));
  Zeros(4096);
  EXPECT_THAT(RunSnippet("ld.u32 %r0, [%base];"), FailsWith("use after free"));
}

TEST_F(FaultTest, HugeAllocationsCostOnlyWhatIsTouched) {
  buffer = Allocate(size_t{5} << 30);
  ASSERT_THAT(RunSnippet("add.u64 %d0, %base, 0x120000000; st.u32 [%d0], 7;"), Succeeds());
  EXPECT_THAT(Download<int>(buffer + 0x120000000, 1), ElementsAre(7));
}

// Thread 0 makes the first access, and another thread the second.
TEST_F(FaultTest, RacesWithinABlock) {
  const std::string read = "ld.u8 %r0, [%d0+3];";
  const std::string write = "st.u32 [%d0], 1;";
  const std::string atomic = "red.add.u32 [%d0], 1;";
  const std::pair<std::string, std::string> conflicts[] = {
      {write, read},  {read, write},   {write, write}, {atomic, read},
      {read, atomic}, {write, atomic}, {atomic, write}};
  for (const char* pointer : {"mov.u64 %d0, %base;", "cvta.shared.u64 %d0, tile;"}) {
    for (int other : {1, 32}) {
      const auto run = [&](const std::string& first, const char* between,
                           const std::string& second) {
        return RunSnippet(absl::StrCat(pointer, "setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, ",
                                       other, "; @%p0 st.u64 [%d0], 0; bar.sync 0; @%p0 ", first,
                                       between, "@%p1 ", second),
                          Shape(64));
      };
      for (const auto& [first, second] : conflicts) {
        SCOPED_TRACE(testing::Message() << pointer << first << second << other);
        EXPECT_THAT(run(first, "", second), FailsWith("race with"));
        EXPECT_THAT(run(first, "membar.gl;", second), FailsWith("race with"));
        EXPECT_THAT(run(first, "bar.sync 0;", second), Succeeds());
        EXPECT_EQ(run(first, "bar.warp.sync -1;", second).ok(), other < 32);
      }
      EXPECT_THAT(run(read, "", read), Succeeds());
      EXPECT_THAT(run(atomic, "", atomic), Succeeds());
      EXPECT_THAT(run("st.u8 [%d0+2], 1;", "", read), Succeeds());
    }
  }
}

TEST_F(FaultTest, AWriteRacesWithAnyOfManyReaders) {
  const std::string all_read = "ld.u32 %r0, [%base]; setp.eq.u32 %p0, %t, 63;";
  const std::string last_writes = "@%p0 st.u32 [%base], 1;";
  EXPECT_THAT(RunSnippet(all_read + last_writes, Shape(64)), FailsWith("race"));
  EXPECT_THAT(
      RunSnippet(all_read + "bar.warp.sync -1;" + all_read + "bar.warp.sync -1;" + last_writes,
                 Shape(64)),
      FailsWith("race"));
  EXPECT_THAT(RunSnippet(all_read + "bar.sync 0;" + last_writes, Shape(64)), Succeeds());
}

TEST_F(FaultTest, RacesBetweenBlocks) {
  const auto run = [&](const std::string& body) {
    return RunSnippet("setp.eq.u32 %p0, %b, 2;" + body, Shape(1, 3));
  };
  EXPECT_THAT(run("bar.sync 0; st.u32 [%base], 1; bar.sync 0;"),
              FailsWith("race with the write by block (0, 0, 0)"));
  EXPECT_THAT(run("ld.u32 %r0, [%base]; bar.sync 0; ld.u32 %r0, [%base]; @%p0 st.u32 [%base], 1;"),
              FailsWith("race with the read"));
  EXPECT_THAT(run("red.add.u32 [%base], 1;"), Succeeds());
  EXPECT_THAT(run("red.cta.add.u32 [%base], 1;"), FailsWith("race"));
  const std::string hand_over =
      "; atom.add.u32 %r0, [%base+4], 1; membar.gl; @%p0 ld.u32 %r0, [%base];";
  const std::string first_writes = "setp.eq.u32 %p1, %b, 0; @%p1 st.u32 [%base], 1;";
  EXPECT_THAT(run(first_writes + "membar.gl" + hand_over), Succeeds());
  EXPECT_THAT(run(first_writes + "membar.cta" + hand_over), FailsWith("race"));
}

TEST_F(FaultTest, NonCoherentLoadsNeedMemoryThatTheLaunchNeverWrites) {
  const std::string load = "ld.global.nc.u32 %r0, [%base];";
  EXPECT_THAT(RunSnippet(load + "ld.u32 %r0, [%base]; bar.sync 0; st.u8 [%base+3], 0;"),
              FailsWith("read-only"));
  EXPECT_THAT(RunSnippet("st.u8 [%base+3], 0; bar.sync 0;" + load), FailsWith("read-only"));
  EXPECT_THAT(RunSnippet(load + "st.u8 [%base+4], 0;"), Succeeds());
}

TEST_F(FaultTest, TrapsAndDivisionByZero) {
  EXPECT_THAT(RunSnippet("trap;"), FailsWith("PTX line 10: trap"));
  EXPECT_THAT(RunSnippet("rem.u32 %r0, 1, %t;"), FailsWith("division by zero"));
  EXPECT_THAT(RunSnippet("setp.ne.u32 %p0, %t, 0; @%p0 div.u32 %r0, 1, %t;", Shape(2)), Succeeds());
}

}  // namespace
}  // namespace kiln::sim_test
