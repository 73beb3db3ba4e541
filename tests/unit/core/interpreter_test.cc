#include "core/interp/interpreter.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <limits>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/interp/abstract_interpreter.h"
#include "core/interp/body_frames.h"
#include "core/interp/control_frames.h"
#include "core/interp/integer_rules.h"
#include "core/interp/scalar_ops.h"
#include "core/network/policies.h"
#include "core/passes/passes.h"
#include "core/text/printer.h"
#include "tests/unit/core/programs.h"

namespace kiln::core {
namespace {

using ::testing::HasSubstr;

Tensor I64(int64_t value) { return Tensor::Scalar(Dtype::kI64, value); }

absl::StatusOr<std::vector<Tensor>> RunMain(const Module& module, std::vector<Tensor> arguments,
                                            const InterpretOptions& options = {}) {
  return Interpret(module, *module.Find("main"), std::move(arguments), options);
}

ValueFacts FactsOfResult(const Module& module, BodyFrames* frames = nullptr) {
  const Fusion& main = *module.Find("main");
  const ValueId result = main[main[main[main.body()].blocks.back()].last].operands[0];
  return AnalyzeModule(module, frames).value().at(&main).at(result);
}

constexpr char kTriangularNumber[] = R"(
  func @sum_to(%k: i64) -> i64 {
    %done = eq(%k, 0)
    if(%done) { return %k }
    %less = sub(%k, 1)
    %rest = call(@sum_to, %less)
    %sum = add(%rest, %k)
    return %sum
  }
  func @main(%k: i64) -> i64 {
    %sum = call(@sum_to, %k)
    return %sum
  })";

TEST(InterpreterTest, RecursesToItsDefaultDepth) {
  EXPECT_EQ(RunMain(ValidProgram(kTriangularNumber), {I64(9'999)}).value()[0], I64(49'995'000));
}

TEST(InterpreterTest, BoundsTheDepthOfCalls) {
  const Module module = ValidProgram(kTriangularNumber);
  EXPECT_TRUE(RunMain(module, {I64(9)}, {.max_call_depth = 10}).ok());
  const absl::Status status = RunMain(module, {I64(10)}, {.max_call_depth = 10}).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(std::string(status.message()), HasSubstr("test.kir:6:13: calls nest too deeply"));
}

TEST(InterpreterTest, BurnsNoMoreThanItsFuel) {
  const Module module = ValidProgram(kTriangularNumber);
  uint64_t burned = 0;
  ASSERT_TRUE(RunMain(module, {I64(5)}, {.fuel_burned = &burned}).ok());
  EXPECT_TRUE(RunMain(module, {I64(5)}, {.fuel = burned}).ok());
  const absl::Status status = RunMain(module, {I64(5)}, {.fuel = burned - 1}).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(std::string(status.message()), HasSubstr("out of fuel"));
}

TEST(InterpreterTest, ChargesForLargeTensorsBeforeMakingThem) {
  const Module module = ValidProgram(R"(
    func @main(%n: i64) -> i64 {
      %all = iota(axis=0) : i64[n]
      %sum = reduce(%all, op=sum, axes=[0])
      return %sum
    })");
  EXPECT_EQ(RunMain(module, {I64(100)}, {.fuel = 100}).value()[0], I64(4950));
  EXPECT_TRUE(absl::IsResourceExhausted(RunMain(module, {I64(1 << 20)}, {.fuel = 100}).status()));
  EXPECT_TRUE(absl::IsOutOfRange(RunMain(module, {I64(int64_t{1} << 50)}).status()));
}

// Walks a digraph on demand, from its terminator, and so skips what no result needs.
class DemandFrame final : public Frame {
 public:
  DemandFrame(Activation& activation, BodyOwner& owner, ExprId terminator)
      : activation_(activation), owner_(owner), wanted_({terminator}) {}

  absl::StatusOr<Action> Step(Machine& /*machine*/) override {
    const Fusion& function = activation_.function();
    const Expr& expr = function[wanted_.back()];
    for (const ValueId operand : expr.operands) {
      const ExprId definition = function[operand].definition;
      if (!definition || !started_.insert(definition).second) continue;
      wanted_.push_back(definition);
      return Action::Continue();
    }
    wanted_.pop_back();
    if (!wanted_.empty()) return Execute(activation_, expr);
    LeaveBody(activation_, expr, owner_);
    return Action::Finish();
  }

 private:
  Activation& activation_;
  BodyOwner& owner_;
  std::vector<ExprId> wanted_;
  std::set<ExprId> started_;
};

class DemandFrames final : public StandardBodyFrames {
 public:
  absl::StatusOr<std::unique_ptr<Frame>> Enter(Activation& activation, BodyId id,
                                               BodyOwner& owner) override {
    const Fusion& function = activation.function();
    if (function[id].kind != BodyKind::kDigraph) {
      return StandardBodyFrames::Enter(activation, id, owner);
    }
    return std::make_unique<DemandFrame>(activation, owner, function[function[id].entry()].last);
  }
};

TEST(BodyFramesTest, AnotherSetWalksCalleesInBothInterpreters) {
  const Module module = ValidProgram(R"(
    func @spin(%k: i64) -> i64 cfg {
      br ^again
    ^again:
      br ^again
    }
    func @graph(%k: i64) -> i64 digraph {
      %scaled = mul(%low, 3)
      %unneeded = call(@spin, %k)
      %low = and(%k, 7)
      return %scaled
    }
    func @main(%k: i64) -> i64 {
      %y = call(@graph, %k)
      return %y
    })");
  EXPECT_TRUE(absl::IsResourceExhausted(RunMain(module, {I64(13)}, {.fuel = 1000}).status()));
  DemandFrames frames;
  EXPECT_EQ(RunMain(module, {I64(13)}, {.fuel = 1000, .body_frames = &frames}).value()[0], I64(15));
  EXPECT_EQ(FactsOfResult(module, &frames).ToString(Dtype::kI64), "0..21, multiple of 3");
}

std::string ChainUnder(absl::string_view policy) {
  return absl::StrCat(
      "func @main(%a: i64[2, 2], %b: i64[2, 2], %v: i64[2]) -> i64[2] ungraph(policy=", policy,
      R"() {
        %i = edge(open=0)  %j = edge()  %k = edge()
        node(%a, %i, %j)  node(%b, %j, %k)  node(%v, %k)
      })");
}

TEST(PolicyTest, ARegisteredPolicyOrdersTheInterpreterAndThePass) {
  static int asked = 0;
  PolicyRegistry::Global().Register("in_text_order", [](const Network& network) {
    ++asked;
    const size_t count = network.nodes.size();
    ContractionOrder order;
    for (size_t i = 1; i < count; ++i) order.push_back({i == 1 ? 0 : count + i - 2, i});
    return order;
  });
  EXPECT_FALSE(PolicyRegistry::Global().Register("contract", {}));

  Module module = ValidProgram(ChainUnder("in_text_order"));
  const std::vector<Tensor> arguments = {{Dtype::kI64, {2, 2}, {1, 2, 3, 4}},
                                         {Dtype::kI64, {2, 2}, {5, 6, 7, 8}},
                                         {Dtype::kI64, {2}, {1, 10}}};
  const Tensor wanted = {Dtype::kI64, {2}, {239, 543}};
  asked = 0;
  EXPECT_EQ(RunMain(module, arguments).value()[0], wanted);
  EXPECT_EQ(asked, 1);

  Diagnostics diagnostics;
  PassContext context{diagnostics};
  ASSERT_TRUE(kContractNetworksPass.run(module, context).value());
  EXPECT_THAT(Print(module), HasSubstr("matmul(%a, %b)"));
  EXPECT_EQ(RunMain(module, arguments).value()[0], wanted);
}

TEST(PolicyTest, AWrongOrderIsAFaultAndNoResult) {
  PolicyRegistry::Global().Register(
      "repeats", [](const Network&) { return ContractionOrder{{0, 1}, {0, 2}}; });
  Module module = ValidProgram(ChainUnder("repeats"));
  Diagnostics diagnostics;
  PassContext context{diagnostics};
  EXPECT_EQ(
      kContractNetworksPass.run(module, context).status(),
      absl::InternalError("the policy repeats joins tensors 0 and 2, which are not both there"));
}

TEST(AbstractInterpreterTest, SettlesFiftyNestedLoops) {
  std::string text = "func @main(%trips: i64) -> i64 {\n %c0 = constant(value=0) : i64\n";
  for (int i = 1; i <= 50; ++i) {
    absl::StrAppend(&text, "%r", i, " = for(0, %trips, 1, %c", i - 1, ") (%i", i, ": i64, %c", i,
                    ": i64) {\n");
  }
  text += "%r51 = add(%c50, 8)\n";
  for (int i = 51; i > 1; --i) absl::StrAppend(&text, "yield %r", i, " }\n");
  EXPECT_EQ(FactsOfResult(ValidProgram(text + "return %r1 }")).multiple_of, 8);
}

// With each exit first in the text and the branch, a plain order would start over for each loop.
TEST(AbstractInterpreterTest, SettlesManyLoopsInALoopWithinItsFuel) {
  constexpr int kLoops = 400;
  std::string text = R"(func @main(%stop: bool) -> i64 cfg {
    %zero = constant(value=0) : i64
    br ^head0(%zero))";
  for (int i = 0; i < kLoops; ++i) {
    absl::StrAppend(&text, "\n^head", i, "(%v", i, ": i64): %w", i, " = add(%v", i,
                    ", 4) cond_br %stop, ^head", i + 1, "(%v", i, "), ^body", i);
    absl::StrAppend(&text, "\n^body", i, ": br ^head", i, "(%w", i, ")");
  }
  absl::StrAppend(&text, "\n^head", kLoops,
                  "(%last: i64): cond_br %stop, ^exit, ^head0(%last)\n^exit: return %last }");
  EXPECT_EQ(FactsOfResult(ValidProgram(text)).multiple_of, 4);
}

// Every pair of values that the operands' facts allow, for random facts about bytes.
TEST(AbstractInterpreterTest, IntegerRulesHoldOfEveryElement) {
  using enum Op;
  constexpr Op kOps[] = {kNeg, kAbs, kNot, kAdd, kSub, kMul, kDiv, kRem, kFloorDiv,
                         kMod, kPow, kMin, kMax, kAnd, kOr,  kXor, kShl, kShr};
  const Fusion function;
  const FactDomain domain(function);
  std::mt19937 random(1);
  for (int trial = 0; trial < 6000; ++trial) {
    const Dtype dtype = trial % 2 == 0 ? Dtype::kI8 : Dtype::kU8;
    const Op op = kOps[random() % std::size(kOps)];
    std::vector<Element> elements[2];
    ValueFacts facts[2];
    for (int side = 0; side < 2; ++side) {
      const Element first = random() % 3 == 0 ? random() : random() % 20 - 8;
      const Element step = 1 + random() % 4;
      facts[side] = ValueFacts::Exactly(dtype, Truncate(dtype, first));
      for (Element i = random() % 3 == 0 ? 1 : 1 + random() % 6; i-- > 0;) {
        elements[side].push_back(Truncate(dtype, first + i * step));
        facts[side] = facts[side].Join(ValueFacts::Exactly(dtype, elements[side].back()));
      }
    }
    const bool is_unary = Info(op).operands.least == 1;
    const ValueFacts result = InferArithmetic(domain, op, dtype, facts[0], facts[is_unary ? 0 : 1]);
    for (const Element a : elements[0]) {
      for (const Element b : elements[1]) {
        const Element pair[] = {a, b};
        const ValueFacts one = ValueFacts::Exactly(dtype, EvaluateElement(op, dtype, dtype, pair));
        ASSERT_TRUE(result.Join(one).range == result.range &&
                    result.Join(one).multiple_of == result.multiple_of)
            << Name(op) << " of " << facts[0].ToString(dtype) << " and " << facts[1].ToString(dtype)
            << " is not " << result.ToString(dtype);
      }
    }
  }
}

struct IntegerCase {
  Op op;
  Dtype dtype;
  int64_t a;
  int64_t b;
  int64_t result;
};

TEST(ScalarOpsTest, IntegersAtTheirEdges) {
  using enum Op;
  using enum Dtype;
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  constexpr IntegerCase kCases[] = {{kDiv, kI32, 7, 0, -1},
                                    {kDiv, kU8, 7, 0, 255},
                                    {kFloorDiv, kI8, -7, 0, -1},
                                    {kRem, kI32, -7, 0, -7},
                                    {kMod, kU16, 7, 0, 7},
                                    {kDiv, kI8, -128, -1, -128},
                                    {kDiv, kI64, kLeast, -1, kLeast},
                                    {kRem, kI64, kLeast, -1, 0},
                                    {kDiv, kI32, -9, 4, -2},
                                    {kFloorDiv, kI32, -9, 4, -3},
                                    {kRem, kI32, -9, 4, -1},
                                    {kMod, kI32, 9, -4, -3},
                                    {kDiv, kU64, -1, 2, ~kLeast},
                                    {kShl, kI8, 1, 7, -128},
                                    {kShl, kI32, 1, 32, 0},
                                    {kShl, kI32, 1, -1, 0},
                                    {kShr, kI16, -5, 16, -1},
                                    {kShr, kI64, -5, 64, -1},
                                    {kShr, kU8, 255, 8, 0},
                                    {kShr, kI8, 5, -1, 0},
                                    {kPow, kI8, 3, 5, -13},
                                    {kPow, kI32, 0, 0, 1},
                                    {kPow, kI32, 2, -1, 0},
                                    {kPow, kI32, -1, -3, -1},
                                    {kAbs, kI8, -128, -128, -128},
                                    {kNeg, kU8, 1, 1, 255},
                                    {kMax, kU64, -1, 1, -1},
                                    {kNot, kBool, 1, 1, 0},
                                    {kLt, kU64, 1, -1, 1}};
  for (const auto& [op, dtype, a, b, result] : kCases) {
    const Element pair[] = {static_cast<Element>(a), static_cast<Element>(b)};
    EXPECT_EQ(static_cast<int64_t>(EvaluateElement(op, dtype, dtype, pair)), result)
        << Name(op) << " " << Name(dtype) << " " << a << " " << b;
  }
}

struct RealCase {
  Op op;
  Dtype dtype;
  double a;
  double b;
  double result;
};

constexpr double kEndless = std::numeric_limits<double>::infinity();
constexpr double kNoNumber = std::numeric_limits<double>::quiet_NaN();

TEST(ScalarOpsTest, FloatsAtTheirEdges) {
  using enum Op;
  using enum Dtype;
  constexpr RealCase kCases[] = {{kMin, kF32, 0.0, -0.0, -0.0},
                                 {kMax, kF32, -0.0, 0.0, 0.0},
                                 {kMax, kF64, 1, kNoNumber, kNoNumber},
                                 {kMin, kF16, kNoNumber, 1, kNoNumber},
                                 {kAdd, kF16, 2048, 1, 2048},
                                 {kAdd, kF16, 2050, 1, 2052},
                                 {kAdd, kF16, 65504, 16, kEndless},
                                 {kAdd, kBF16, 256, 3, 260},
                                 {kMul, kF32, 0x1p-126, 0.25, 0x1p-128},
                                 {kMul, kF16, 0x1p-24, 0.5, 0},
                                 {kMul, kF32, kEndless, 0, kNoNumber},
                                 {kRem, kF32, -7, 2, -1},
                                 {kMod, kF32, -7, 2, 1},
                                 {kMod, kF64, 4, -2, -0.0},
                                 {kMod, kF32, -1, kEndless, kEndless},
                                 {kFloorDiv, kF64, 1, 0.1, 9},
                                 {kFloorDiv, kF32, -1, 0, -kEndless},
                                 {kSqrt, kF32, -0.0, -0.0, -0.0}};
  for (const auto& [op, dtype, a, b, result] : kCases) {
    const Element pair[] = {FromDouble(dtype, a), FromDouble(dtype, b)};
    EXPECT_EQ(Literal::Of(dtype, EvaluateElement(op, dtype, dtype, pair)), Literal::Real(result))
        << Name(op) << " " << Name(dtype) << " " << a << " " << b;
  }
}

TEST(ScalarOpsTest, CastsRoundOnceAndSaturate) {
  using enum Dtype;
  const auto of_real = [](double value, Dtype to) {
    return Cast(kF64, to, FromDouble(kF64, value));
  };
  EXPECT_EQ(of_real(kNoNumber, kI32), 0);
  EXPECT_EQ(of_real(kNoNumber, kBool), 1);
  EXPECT_EQ(of_real(-0.0, kBool), 0);
  EXPECT_EQ(of_real(-2.9, kI8), static_cast<Element>(-2));
  EXPECT_EQ(of_real(-2.9, kU8), 0);
  EXPECT_EQ(of_real(0x1p63, kI64), std::numeric_limits<int64_t>::max());
  EXPECT_EQ(of_real(kEndless, kU64), std::numeric_limits<uint64_t>::max());
  EXPECT_EQ(Cast(kI32, kBool, 256), 1);
  // By way of a wider float, each of these would be a tie, and round down.
  EXPECT_EQ(ToDouble(kF16, of_real(2049 + 0x1p-30, kF16)), 2050);
  EXPECT_EQ(ToDouble(kF32, Cast(kI64, kF32, (1ULL << 60) + (1ULL << 36) + 1)), 0x1p60 + 0x1p37);
}

// From the known answers of Random123, the authors' library.
TEST(ScalarOpsTest, PhiloxGivesItsPublishedAnswers) {
  using Words = std::array<uint32_t, 4>;
  EXPECT_EQ(Philox({0, 0, 0, 0}, {0, 0}), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(Philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

}  // namespace
}  // namespace kiln::core
