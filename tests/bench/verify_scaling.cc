// Times the verifier on programs of 10,000 and 100,000 statements, in several shapes.
//
// usage: kiln-bench-verify [SHAPE...]
// It fails if ten times the statements take 15 times as long.

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <optional>
#include <span>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/substitute.h"
#include "core/text/parser.h"
#include "core/verify/properties.h"

namespace kiln::bench {
namespace {

// Copies of `unit`, in which $0 is the copy's number and $1 the next.
std::string Repeat(int count, absl::string_view unit, bool backward = false) {
  std::string text;
  for (int copy = 0; copy < count; ++copy) {
    const int i = backward ? count - 1 - copy : copy;
    absl::SubstituteAndAppend(&text, unit, i, i + 1);
    text += '\n';
  }
  return text;
}

// A function that takes %v0 through `count` units.
std::string Chain(int count, absl::string_view kind, absl::string_view unit) {
  return absl::StrCat("func @main(inout %v0: f32[n], %x: f32[n], %c: bool, %k: i64) -> f32[n] ",
                      kind, " {\n", Repeat(count, unit, kind == "digraph"), "return %v", count,
                      "\n}\n");
}

constexpr absl::string_view kWriteInOneArm =
    "%v$1 = if(%c) { %w = store(%v$0, %x)  yield %w } else { yield %v$0 }";

std::string StraightLine(int size) {
  return absl::StrCat("func @main(%v0: f32[n]) -> f32[n] {\n",
                      Repeat(size, "%v$1 = add(%v$0, 1.0)"), "return %v", size, "\n}\n");
}

std::string InPlaceChain(int size) {
  return Chain(size / 2, "", "%s$0 = add(%v$0, %x)  %v$1 = store(%v$0, %s$0)");
}

std::string Branches(int size) { return Chain(size / 4, "", kWriteInOneArm); }

std::string Graph(int size) { return Chain(size / 4, "digraph", kWriteInOneArm); }

std::string CfgLoops(int size) {
  return Chain(size / 4, "cfg",
               "br ^head$0(%v$0)  ^head$0(%v$1: f32[n]): cond_br %c, ^body$0, ^exit$0  "
               "^body$0: %w$0 = store(%v$1, %x)  br ^head$0(%w$0)  ^exit$0:");
}

std::string NestedLoops(int size) {
  constexpr int kDepth = 50;
  const std::string nest = absl::StrCat(
      "%v$1 = for(0, %k, 1, %v$0) (%i: i64, %c0: f32[n]) {\n",
      Repeat(kDepth - 1, "%r$0 = for(0, %k, 1, %c$0) (%i: i64, %c$1: f32[n]) {"), "%r", kDepth - 1,
      " = store(%c", kDepth - 1, ", %x)\n", Repeat(kDepth, "yield %r$0 }", /*backward=*/true));
  return Chain(size / (2 * kDepth + 1), "", nest);
}

std::string EarlyReturns(int size) {
  return Chain(size / 3, "", "if(%c) { return %v$0 }  %v$1 = store(%v$0, %x)");
}

std::string LiveBuffers(int size) {
  const int count = size / 4;
  return absl::StrCat(
      "func @main(", Repeat(count, "inout %p$0: f32[n],"), "%x: f32[n], %c: bool) -> (",
      Repeat(count, "f32[n],"), "f32[n]) {\n",
      Repeat(count, "%r$0 = if(%c) { %w = store(%p$0, %x)  yield %w } else { yield %p$0 }"),
      "return ", Repeat(count, "%r$0,"), "%x\n}\n");
}

std::string CallsOfOneFunction(int size) {
  return absl::StrCat("func @long(inout %v0: f32[n], %k: i64) -> f32[n] {\n",
                      Repeat(size / 2, "%v$1 = store(%v$0, 1.0)"), "return %v", size / 2, "\n}\n",
                      Chain(size / 2, "", "%v$1 = call(@long, %v$0, %k)"));
}

std::string Functions(int size) {
  return Repeat(size / 2,
                "func @f$0(inout %v: f32[n]) -> f32[n] { %w = call(@f$1, %v)  return %w }") +
         absl::StrCat("func @f", size / 2, "(inout %v: f32[n]) -> f32[n] { return %v }");
}

struct ProgramShape {
  absl::string_view name;
  std::string (*write)(int statements);
};

constexpr ProgramShape kShapes[] = {
    {"straight-line", StraightLine}, {"in-place-chain", InPlaceChain},
    {"branches", Branches},          {"reversed-digraph", Graph},
    {"cfg-loops", CfgLoops},         {"loops-50-deep", NestedLoops},
    {"early-returns", EarlyReturns}, {"live-buffers", LiveBuffers},
    {"calls", CallsOfOneFunction},   {"functions", Functions},
};

// The mean CPU time of some runs, each on a module that was just parsed.
double MillisToVerify(const std::string& text, int runs) {
  std::clock_t total = 0;
  for (int run = 0; run < runs; ++run) {
    core::Diagnostics diagnostics;
    std::optional<core::Module> module = core::Parse(text, "generated.kir", diagnostics);
    const std::clock_t start = std::clock();
    if (!module || !core::CheckProgram(*module, diagnostics)) {
      core::InvariantBroken(ToString(diagnostics.Sorted().front()), __FILE__, __LINE__);
    }
    total += std::clock() - start;
  }
  return 1000.0 * total / CLOCKS_PER_SEC / runs;
}

struct Round {
  double small;
  double large;

  double ratio() const { return large / small; }
};

// Both sizes get the same amount of work, side by side, so other load on the machine hits both.
Round MedianRound(const ProgramShape& shape) {
  const std::string small = shape.write(10'000);
  const std::string large = shape.write(100'000);
  std::array<Round, 5> rounds;
  for (Round& round : rounds) round = {MillisToVerify(small, 10), MillisToVerify(large, 1)};
  std::ranges::sort(rounds, {}, &Round::ratio);
  return rounds[rounds.size() / 2];
}

int Main(std::span<char*> chosen) {
  constexpr double kMostRatio = 15;
  bool scales = true;
  absl::PrintF("%-18s %12s %12s %7s\n", "verify", "10,000 (ms)", "100,000 (ms)", "ratio");
  for (const ProgramShape& shape : kShapes) {
    if (!chosen.empty() && std::count(chosen.begin(), chosen.end(), shape.name) == 0) continue;
    const Round round = MedianRound(shape);
    absl::PrintF("%-18s %12.1f %12.1f %7.1f\n", shape.name, round.small, round.large,
                 round.ratio());
    std::fflush(stdout);
    scales &= round.ratio() < kMostRatio;
  }
  return scales ? 0 : 1;
}

}  // namespace
}  // namespace kiln::bench

int main(int argc, char** argv) { return kiln::bench::Main(std::span(argv, argc).subspan(1)); }
