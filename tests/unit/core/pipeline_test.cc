#include "core/passes/pipeline.h"

#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/ir/walk.h"
#include "core/passes/instruments.h"
#include "core/passes/passes.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/unit/core/programs.h"

namespace kiln::core {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<bool> ChangeNothing(Module& /*module*/, PassContext& /*context*/) { return false; }
absl::StatusOr<bool> ClaimAChange(Module& /*module*/, PassContext& /*context*/) { return true; }

// Takes a copy for its operand, as no rewrite may where the copy is consumed.
absl::StatusOr<bool> ForwardEveryCopy(Module& module, PassContext& /*context*/) {
  for (Fusion* function : module.functions()) {
    Walk(*function, function->body(), [&](ExprId id) {
      const Expr& expr = (*function)[id];
      if (expr.op == Op::kCopy) function->ReplaceUses(expr.result(), expr.operands[0]);
    });
  }
  return true;
}

constexpr Pass kIdlePass = {.name = "idle", .run = ChangeNothing};
constexpr Pass kCarelessPass = {.name = "careless", .run = ForwardEveryCopy};
constexpr Pass kFactFinderPass = {
    .name = "finder", .produced = {Property::kFactsAttached}, .run = ChangeNothing};
constexpr Pass kFactUserPass = {
    .name = "user", .required = {Property::kFactsAttached}, .run = ChangeNothing};

class LoggingInstrument : public Instrument {
 public:
  LoggingInstrument(std::string name, std::vector<std::string>& log)
      : name_(std::move(name)), log_(log) {}

  absl::Status Before(const Pass& pass, const Module& /*module*/, PropertySet /*held*/) override {
    log_.push_back(absl::StrCat(name_, " before ", pass.name));
    return absl::OkStatus();
  }
  absl::Status After(const Pass& pass, const Module& /*module*/, PropertySet /*held*/) override {
    log_.push_back(absl::StrCat(name_, " after ", pass.name));
    return absl::OkStatus();
  }

 private:
  std::string name_;
  std::vector<std::string>& log_;
};

class PipelineTest : public ::testing::Test {
 protected:
  absl::Status RunPasses(std::initializer_list<const Pass*> passes) {
    for (const Pass* pass : passes) pipeline_.Add(*pass);
    PassContext context = {diagnostics_};
    return pipeline_.Run(module_, context);
  }
  void VerifyEachPass() { pipeline_.AddInstrument(std::make_unique<VerificationInstrument>()); }
  void LogAs(std::string name) {
    pipeline_.AddInstrument(std::make_unique<LoggingInstrument>(std::move(name), log_));
  }

  Module module_ = ValidProgram(R"(
      func @fill(inout %y: f32[4]) -> f32[4] {
        %new = store(%y, 1.0)
        return %new
      }
      func @main(%x: f32[4]) -> (f32[4], f32[4]) {
        %kept = neg(%x)
        %scratch = copy(%kept)
        %filled = call(@fill, %scratch)
        return %filled, %kept
      })");
  Diagnostics diagnostics_;
  PassPipeline pipeline_;
  std::vector<std::string> log_;
};

TEST_F(PipelineTest, NamesThePassThatBreaksTheInOutDiscipline) {
  VerifyEachPass();
  const absl::Status status = RunPasses({&kIdlePass, &kCarelessPass, &kDcePass});
  EXPECT_TRUE(absl::IsInternal(status));
  EXPECT_THAT(status.ToString(), HasSubstr("the pass careless broke InOutUseValid"));
  EXPECT_THAT(status.ToString(), HasSubstr("%kept is read after @fill consumed it"));
}

TEST_F(PipelineTest, DoesNotBlameAPassForWhatCameBefore) {
  ASSERT_TRUE(RunPasses({&kCarelessPass}).ok());
  VerifyEachPass();
  EXPECT_THAT(RunPasses({&kIdlePass}).ToString(),
              HasSubstr("before the pass idle, the IR already breaks InOutUseValid"));
}

TEST_F(PipelineTest, NamesAPassThatDoesNotProduceWhatItSays) {
  static constexpr Pass kBoaster = {
      .name = "boaster", .produced = {Property::kNoCalls}, .run = ChangeNothing};
  VerifyEachPass();
  EXPECT_THAT(RunPasses({&kBoaster}).ToString(), HasSubstr("the pass boaster broke NoCalls"));
}

TEST_F(PipelineTest, AnInvalidProgramGetsDiagnosticsAndNoPass) {
  PassContext context = {diagnostics_};
  ASSERT_TRUE(ForwardEveryCopy(module_, context).ok());
  LogAs("log");
  EXPECT_TRUE(RunPasses({&kIdlePass}).ok());
  EXPECT_THAT(Findings(diagnostics_), HasSubstr("[use-after-inout]"));
  EXPECT_THAT(log_, ElementsAre());
}

TEST_F(PipelineTest, ARequirementMustHoldOrBeProduced) {
  static constexpr Pass kFlat = {
      .name = "flat", .required = {Property::kFlatControl}, .run = ChangeNothing};
  static constexpr Pass kLeaf = {
      .name = "leaf", .required = {Property::kNoCalls}, .run = ChangeNothing};
  EXPECT_TRUE(RunPasses({&kFlat}).ok());
  const absl::Status status = RunPasses({&kLeaf});
  EXPECT_TRUE(absl::IsFailedPrecondition(status));
  EXPECT_THAT(status.ToString(), HasSubstr("the pass leaf requires NoCalls"));
  EXPECT_THAT(status.ToString(), HasSubstr("run inline first"));
  EXPECT_TRUE(RunPasses({&kInlinePass, &kLeaf}).ok());
}

TEST_F(PipelineTest, APassInvalidatesOnlyIfItChangesSomething) {
  static constexpr Pass kQuiet = {
      .name = "quiet", .invalidated = {Property::kFactsAttached}, .run = ChangeNothing};
  static constexpr Pass kBusy = {.name = "busy",
                                 .invalidated = kStructural | PropertySet{Property::kFactsAttached},
                                 .run = ClaimAChange};
  EXPECT_TRUE(absl::IsFailedPrecondition(RunPasses({&kFactUserPass})));
  EXPECT_TRUE(RunPasses({&kFactFinderPass, &kQuiet, &kFactUserPass}).ok());
  EXPECT_TRUE(absl::IsFailedPrecondition(RunPasses({&kBusy, &kFactUserPass})));
  EXPECT_TRUE((kStructural - pipeline_.held()).empty());
}

TEST_F(PipelineTest, InstrumentsNestAndAnErrorEndsTheRun) {
  static constexpr Pass kRefuser = {
      .name = "refuser", .run = [](Module&, PassContext& context) -> absl::StatusOr<bool> {
        context.diagnostics.Error(Code::kLimitExceeded, {}, "too much");
        return false;
      }};
  LogAs("outer");
  LogAs("inner");
  EXPECT_TRUE(RunPasses({&kIdlePass, &kRefuser, &kIdlePass}).ok());
  EXPECT_THAT(log_,
              ElementsAre("outer before idle", "inner before idle", "inner after idle",
                          "outer after idle", "outer before refuser", "inner before refuser"));
}

TEST_F(PipelineTest, AFailureNamesItsPass) {
  static constexpr Pass kFaulty = {.name = "faulty",
                                   .run = [](Module&, PassContext&) -> absl::StatusOr<bool> {
                                     return absl::InternalError("lost");
                                   }};
  EXPECT_EQ(RunPasses({&kFaulty}), absl::InternalError("the pass faulty failed: lost"));
}

TEST(Docs, HaveARowForEveryPass) {
  const std::string page = ContentsOf("docs/passes.md");
  for (const Pass* pass : AllPasses()) {
    EXPECT_TRUE(absl::StrContains(page, absl::StrCat("\n| `", pass->name, "` |"))) << pass->name;
  }
}

}  // namespace
}  // namespace kiln::core
