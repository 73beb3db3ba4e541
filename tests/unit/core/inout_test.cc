// InOutUseValid against a search of every path. tests/file/errors has the rules one by one.

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/text/parser.h"
#include "core/verify/properties.h"
#include "gtest/gtest.h"
#include "tests/unit/core/programs.h"

namespace kiln::core {
namespace {

// A CFG with any edges at all, through which several lanes of buffers flow side by side. In each
// block, a lane can name two values of the entry block, an argument, and one statement's result.
class RandomCfg {
 public:
  explicit RandomCfg(std::mt19937& random) : blocks_(2 + random() % 7) {
    for (CfgBlock& block : blocks_) {
      for (size_t count = random() % 5; count > 0 && block.targets.size() < 2; --count) {
        block.targets.push_back(random() % blocks_.size());
      }
      for (Action& action : block.lanes) {
        const bool is_busy = random() % 3 == 0;
        action.operand = is_busy ? random() % kResult : kArgument;
        action.writes = random() % 4 == 0;
        for (size_t& passed : action.passed) passed = is_busy ? random() % kNames : kResult;
      }
    }
    Write();
  }

  std::string text() const { return absl::StrJoin(lines_, "\n"); }

  // The lines on which some path reads a consumed buffer.
  std::set<uint32_t> StaleReads() const {
    std::set<uint32_t> lines;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      std::set<State> seen;
      for (std::vector<State> pending = {{0, {0, 1, 2}, {}}}; !pending.empty();) {
        const State state = pending.back();
        pending.pop_back();
        if (seen.insert(state).second) Follow(state, lane, pending, lines);
      }
    }
    return lines;
  }

 private:
  static constexpr size_t kLanes = 12;
  static constexpr size_t kArgument = 2;
  static constexpr size_t kResult = 3;
  static constexpr size_t kNames = 4;

  struct Action {
    size_t operand = 0;
    bool writes = false;
    uint32_t line = 0;
    std::array<size_t, 2> passed = {};
  };
  struct CfgBlock {
    std::vector<size_t> targets;
    std::array<Action, kLanes> lanes;
    uint32_t last_line = 0;
  };
  // A block, and each name's buffer and whether it is stale.
  using State = std::tuple<size_t, std::array<int, kNames>, std::array<bool, kNames>>;

  void Follow(State state, size_t lane, std::vector<State>& next, std::set<uint32_t>& lines) const {
    auto& [block, buffers, stale] = state;
    const Action& action = blocks_[block].lanes[lane];
    if (stale[action.operand]) lines.insert(action.line);
    for (size_t name = 0; action.writes && name < kResult; ++name) {
      stale[name] |= buffers[name] == buffers[action.operand];
    }
    buffers[kResult] = 2;  // Nothing that outlives the block has this one.
    for (size_t edge = 0; edge < blocks_[block].targets.size(); ++edge) {
      const size_t passed = action.passed[edge];
      if (stale[passed]) lines.insert(blocks_[block].last_line);
      next.push_back({blocks_[block].targets[edge], {0, 1, buffers[passed]}, {stale[0], stale[1]}});
    }
  }

  uint32_t Line(std::string line) {
    lines_.push_back(std::move(line));
    return lines_.size();
  }

  void Write() {
    const auto name = [](size_t block, size_t lane, size_t which) {
      return absl::StrFormat("%%%c%d.%d", "abpr"[which], lane, which < kArgument ? 0 : block);
    };
    Line("func @f(%x: f32, %c: bool) cfg {");
    std::string initial;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      Line(absl::StrFormat("%%a%1$d.0 = neg(%%x)  %%b%1$d.0 = neg(%%x)  %%i%1$d = neg(%%x)", lane));
      absl::StrAppend(&initial, "%i", lane, ",");
    }
    Line(absl::StrCat("br ^0(", initial, ")"));
    for (size_t i = 0; i < blocks_.size(); ++i) {
      auto& [targets, lanes, last_line] = blocks_[i];
      Line(absl::StrCat("^", i, "("));
      for (size_t lane = 0; lane < kLanes; ++lane) Line(name(i, lane, kArgument) + ": f32,");
      Line("):");
      for (size_t lane = 0; lane < kLanes; ++lane) {
        lanes[lane].line =
            Line(absl::StrCat(name(i, lane, kResult), lanes[lane].writes ? " = store(" : " = add(",
                              name(i, lane, lanes[lane].operand), ", 1.0)"));
      }
      last_line = Line(targets.empty() ? "return" : targets.size() == 1 ? "br" : "cond_br %c,");
      for (size_t edge = 0; edge < targets.size(); ++edge) {
        lines_.back() += absl::StrCat(edge == 0 ? " ^" : ", ^", targets[edge], "(");
        for (size_t lane = 0; lane < kLanes; ++lane) {
          lines_.back() += name(i, lane, lanes[lane].passed[edge]) + ",";
        }
        lines_.back() += ")";
      }
    }
    Line("}");
  }

  std::vector<CfgBlock> blocks_;
  std::vector<std::string> lines_;
};

TEST(InOutUseValid, FindsJustTheStaleReadsThatSomePathMakes) {
  std::mt19937 random = SeededRandom();
  size_t found = 0;
  for (int i = 0; i < 60; ++i) {
    const RandomCfg cfg(random);
    Diagnostics diagnostics;
    std::optional<Module> module = Parse(cfg.text(), "test.kir", diagnostics);
    ASSERT_TRUE(module) << Findings(diagnostics);
    CheckProgram(*module, diagnostics);
    std::set<uint32_t> lines;
    for (const Diagnostic& error : diagnostics.Sorted()) lines.insert(error.location.line);
    ASSERT_EQ(lines, cfg.StaleReads()) << Findings(diagnostics) << cfg.text();
    found += lines.size();
  }
  EXPECT_GT(found, 100);
}

// A check that walked each loop's body twice would need 2^50 walks.
TEST(InOutUseValid, SeesThroughFiftyNestedLoops) {
  const auto nest = [](absl::string_view written) {
    std::string text = absl::StrCat("%r50 = store(", written, ", 0.0)\n");
    for (int i = 49; i >= 0; --i) {
      text =
          absl::StrFormat("%%r%d = for(0, 2, 1, %%v%d) (%%i: i64, %%v%d: f32) {\n%syield %%r%d }\n",
                          i, i, i + 1, text, i + 1);
    }
    return absl::StrCat("func @f(inout %v0: f32) -> f32 {\n", text, "return %r0 }");
  };
  EXPECT_EQ(FindingsOf(nest("%v50")), "");
  EXPECT_EQ(FindingsOf(nest("%v49")),
            "test.kir:52:14: %v49 is read after store consumed it [use-after-inout]\n"
            "test.kir:52:8: note: consumed here on an earlier trip; carry it through the loop\n");
}

// The blocks' dominance frontiers are quadratic here, so the flow is checked in one piece.
TEST(InOutUseValid, SeesThroughLoopsThatShareTheirFirstBlocks) {
  std::string text = "^100: %new = store(%a, 0.0)\n";
  for (int i = 99; i >= 0; --i) {
    text = absl::StrFormat("^%d: br ^%d\n%scond_br %%c, ^%d, ^out%d  ^out%d:\n", i, i + 1, text, i,
                           i, i);
  }
  const std::string findings = FindingsOf(absl::StrCat(
      "func @f(%c: bool) cfg { %a = constant(value=0) : f32  br ^0\n", text, "return }"));
  EXPECT_EQ(findings.substr(0, findings.find('\n')),
            "test.kir:102:20: %a is read after store consumed it [use-after-inout]");
}

}  // namespace
}  // namespace kiln::core
