// IrContainer, Fusion and StatementGuard.

#include <algorithm>
#include <memory>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
#include "core/text/printer.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/unit/core/programs.h"

namespace kiln::core {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// func(%x: i64) { %y = add(%x, 1)  return %y }
struct Increment {
  explicit Increment(std::shared_ptr<IrContainer> container = std::make_shared<IrContainer>())
      : fusion(std::move(container)), x(fusion.AddInput({Dtype::kI64}, "x")) {
    Builder build(fusion, {fusion.entry()});
    y = build.Emit(Op::kAdd, {x, fusion.One()});
    fusion.SetName(y, "y");
    add = fusion[y].definition;
    leave = build.Add({Op::kReturn, {y}});
  }

  Fusion fusion;
  ValueId x, y;
  ExprId add, leave;
};

// Whether each value lists just the operands that name it.
bool UseIndexIsCurrent(const Fusion& fusion) {
  size_t operands = 0;
  for (const ExprId expr : fusion.All<Expr>()) {
    for (uint32_t i = 0; i < fusion[expr].operands.size(); ++i, ++operands) {
      if (std::ranges::count(fusion[fusion[expr].operands[i]].uses, Use{expr, i}) != 1)
        return false;
    }
  }
  for (const ValueId value : fusion.All<Value>()) operands -= fusion[value].uses.size();
  return operands == 0;
}

ValueId ValueNamed(const Fusion& fusion, absl::string_view name) {
  const std::vector<ValueId> values = fusion.All<Value>();
  return *std::ranges::find(values, name, [&](ValueId value) { return fusion[value].name; });
}

TEST(IrContainer, KeepsInsertionOrderAcrossFusions) {
  Fusion a;
  Fusion b(a.container());
  const std::vector<ValueId> added = {a.AddValue(), b.AddValue(), a.AddValue(), b.AddValue()};
  EXPECT_EQ(a.container()->Live<Value>(), added);
  EXPECT_THAT(a.All<Value>(), ElementsAre(added[0], added[2]));
  EXPECT_THAT(b.All<Value>(), ElementsAre(added[1], added[3]));
  EXPECT_EQ(a.container()->fusion_count(), 2);
}

TEST(IrContainer, NeverMovesAStatementOrReusesAnId) {
  Fusion fusion;
  const ValueId first = fusion.AddValue();
  const Value* address = &fusion[first];
  const ValueId removed = fusion.AddValue();
  ASSERT_TRUE(fusion.RemoveValue(removed).ok());
  for (int i = 0; i < 1000; ++i) ASSERT_GT(fusion.AddValue(), removed);
  EXPECT_EQ(&fusion[first], address);
  EXPECT_FALSE(fusion.Owns(removed));
}

TEST(Fusion, FreesOnlyItsOwnStatements) {
  const Increment kept;
  const IrContainer& container = *kept.fusion.container();
  {
    const Increment other(kept.fusion.container());
    EXPECT_FALSE(kept.fusion.Owns(other.add));
    EXPECT_EQ(container.Live<Expr>().size(), 4);
  }
  EXPECT_EQ(container.Live<Value>(), kept.fusion.All<Value>());
  EXPECT_EQ(container.Live<Expr>(), kept.fusion.All<Expr>());
  EXPECT_EQ(container.Live<Block>(), kept.fusion.All<Block>());
  EXPECT_EQ(container.Live<Body>(), kept.fusion.All<Body>());
  EXPECT_EQ(container.fusion_count(), 1);
}

TEST(FusionDeathTest, CannotNameAnotherFusionsStatement) {
  Increment a;
  const Increment b(a.fusion.container());
  EXPECT_DEATH(a.fusion.type(b.x), "statement != nullptr");
  EXPECT_DEATH(a.fusion.SetOperand(a.add, 0, b.x), "statement != nullptr");
}

TEST(Fusion, CountsNamesAndMakesSpecialValuesByItself) {
  Fusion a;
  Fusion b(a.container());
  EXPECT_EQ(a.Describe(a.AddValue()), "%0");
  EXPECT_EQ(b.Describe(b.AddValue()), "%0");
  EXPECT_EQ(a.Describe(a.AddValue()), "%1");

  EXPECT_EQ(b.All<Value>().size(), 1);
  const std::vector<ValueId> special = {b.Zero(), b.One(), b.True(), b.False()};
  EXPECT_THAT(special, ElementsAre(b.Zero(), b.One(), b.True(), b.False()));
  EXPECT_EQ(b.All<Value>().size(), 5);
  EXPECT_NE(a.Zero(), b.Zero());
  EXPECT_EQ(b.Describe(b.One()) + b.type(b.One()).ToString(), "1i64");
  EXPECT_EQ(b.Describe(b.False()) + b.type(b.False()).ToString(), "falsebool");
}

TEST(Fusion, KeepsItsOwnAxiomsAndMetadata) {
  Increment a;
  const Increment b(a.fusion.container());
  const Extent n = Extent::Symbol("n");
  a.fusion.AddAxiom({n, Comparison::kLe, 8});
  a.fusion.SetFacts(a.y, {.multiple_of = 4});
  EXPECT_EQ(a.fusion.axioms().Decide({n, Comparison::kLt, 9}), true);
  EXPECT_EQ(b.fusion.axioms().Decide({n, Comparison::kLt, 9}), std::nullopt);
  EXPECT_EQ(b.fusion.axioms().Decide({n, Comparison::kGe, 0}), true);
  EXPECT_EQ(a.fusion.facts(a.y).multiple_of, 4);
  EXPECT_EQ(b.fusion.facts(b.y).multiple_of, 1);
}

TEST(Fusion, RemovingAnExpressionClearsDefinitionsAndUses) {
  Increment f;
  f.fusion.RemoveExpr(f.add);
  EXPECT_EQ(f.fusion.definition(f.y), nullptr);
  EXPECT_THAT(f.fusion[f.x].uses, IsEmpty());
  EXPECT_THAT(f.fusion[f.fusion.One()].uses, IsEmpty());
  EXPECT_THAT(f.fusion.Exprs(f.fusion.entry()), ElementsAre(f.leave));
}

TEST(Fusion, RefusesToRemoveAValueThatMatters) {
  Increment f;
  const auto refusal = [&](ValueId value) { return f.fusion.RemoveValue(value).ToString(); };
  Builder build = Builder::Before(f.fusion, f.leave);
  const ValueId used = build.Emit(Op::kNeg, {f.x});
  const ValueId unused = build.Emit(Op::kNeg, {used});
  EXPECT_THAT(refusal(f.x), HasSubstr("%x: it is an input"));
  EXPECT_THAT(refusal(f.y), HasSubstr("%y: it is an output"));
  EXPECT_THAT(refusal(f.fusion.Zero()), HasSubstr("is special"));
  EXPECT_THAT(refusal(used), HasSubstr("is used"));
  EXPECT_THAT(refusal(unused), HasSubstr("is still defined"));
  f.fusion.RemoveExpr(f.fusion[unused].definition);
  EXPECT_EQ(refusal(unused), "OK");
}

constexpr absl::string_view kNestedBodies = R"(
  func @f(%x: f32[n], %c: bool) -> f32[n] assume(n % 4 == 0) cfg {
    %y = if(%c) { yield %x } else { %z = mul(%x, 2.0)  yield %z }
    cond_br %c, ^exit(%y), ^exit(%x)
  ^exit(%r: f32[n]):
    return %r
  })";

TEST(Fusion, CountsYieldsAndBranchesAsUses) {
  const Module module = ValidProgram(kNestedBodies);
  Fusion& f = *module.Find("f");
  const ValueId x = ValueNamed(f, "x");
  const ValueId y = ValueNamed(f, "y");
  EXPECT_EQ(f[x].uses.size(), 3);
  f.ReplaceUses(y, x);
  EXPECT_EQ(f[x].uses.size(), 4);
  f.Erase(f[y].definition);
  EXPECT_EQ(f[x].uses.size(), 2);
  EXPECT_EQ(f.All<Body>().size(), 1);
  EXPECT_TRUE(UseIndexIsCurrent(f));
}

TEST(Fusion, ACopySharesTheContainerAndNothingElse) {
  const Module module = ValidProgram(kNestedBodies);
  Fusion& original = *module.Find("f");
  original.SetFacts(ValueNamed(original, "z"), {.real = 7});
  const ValueId unnamed = original.AddValue();
  const ValueId zero = original.Zero();
  const std::string text = Print(original, {.locations = true, .facts = true});

  Fusion copy = original;
  EXPECT_EQ(copy.container(), original.container());
  EXPECT_EQ(Print(copy, {.locations = true, .facts = true}), text);
  EXPECT_TRUE(UseIndexIsCurrent(copy));
  EXPECT_EQ(copy.Describe(copy.All<Value>().rbegin()[1]), original.Describe(unnamed));
  EXPECT_EQ(copy.Zero(), copy.All<Value>().back());
  EXPECT_NE(copy.Zero(), zero);
  EXPECT_EQ(copy.Describe(copy.AddValue()), original.Describe(original.AddValue()));

  copy.ReplaceUses(ValueNamed(copy, "y"), ValueNamed(copy, "x"));
  copy = Fusion();
  EXPECT_EQ(Print(original, {.locations = true, .facts = true}), text);
  EXPECT_EQ(module.container()->Live<Value>(), original.All<Value>());
}

TEST(Fusion, MoveAndSwapRepointOwnership) {
  Increment a;
  Increment b;  // In another container.
  const std::shared_ptr<IrContainer> container = a.fusion.container();
  const Value* x = &a.fusion[a.x];
  swap(a.fusion, b.fusion);
  EXPECT_EQ(&b.fusion[a.x], x);
  EXPECT_EQ(b.fusion.container(), container);

  Fusion moved = std::move(b.fusion);
  EXPECT_EQ(&moved[a.x], x);
  EXPECT_EQ(container->fusion_count(), 1);

  moved = std::move(a.fusion);
  EXPECT_THAT(container->Live<Value>(), IsEmpty());
  EXPECT_EQ(container->fusion_count(), 0);
}

TEST(StatementGuard, RollsBackAllThatWasAdded) {
  Increment f;
  const std::string text = Print(f.fusion);
  const std::vector<ValueId> values = f.fusion.All<Value>();
  std::string next_name;
  ValueId zero;
  {
    const StatementGuard guard(f.fusion);
    Builder build = Builder::Before(f.fusion, f.leave);
    zero = f.fusion.Zero();
    const ValueId sum = build.Emit(Op::kAdd, {f.y, zero});
    next_name = f.fusion.Describe(sum);
    f.fusion.SetFacts(sum, {.multiple_of = 2});
    f.fusion.AddAxiom({Extent::Symbol("n"), Comparison::kEq, 4});
    const BodyId body = f.fusion.AddBody();
    f.fusion.AddExpr({Op::kYield, {sum}}, {f.fusion.AddBlock(body)});
    build.Add({.op = Op::kRegion, .results = {f.fusion.AddValue()}, .bodies = {body}});
  }
  EXPECT_EQ(Print(f.fusion), text);
  EXPECT_EQ(f.fusion.container()->Live<Value>(), values);
  EXPECT_EQ(f.fusion.All<Body>().size(), 1);
  EXPECT_TRUE(UseIndexIsCurrent(f.fusion));
  EXPECT_FALSE(f.fusion.axioms().Equal(Extent::Symbol("n"), 4));
  EXPECT_EQ(f.fusion.Describe(f.fusion.AddValue()), next_name);
  EXPECT_NE(f.fusion.Zero(), zero);
  EXPECT_TRUE(f.fusion.Owns(f.fusion.Zero()));
}

TEST(StatementGuard, NestsAndLeavesOtherFusionsAlone) {
  Fusion fusion;
  Fusion neighbour(fusion.container());
  const StatementGuard outer(fusion);
  const ValueId kept = fusion.AddValue();
  ValueId theirs;
  {
    const StatementGuard inner(fusion);
    fusion.AddValue();
    theirs = neighbour.AddValue();
  }
  fusion.SetName(kept, "changeable.again");
  EXPECT_THAT(fusion.container()->Live<Value>(), ElementsAre(kept, theirs));
}

TEST(StatementGuardDeathTest, OlderStatementsCannotChange) {
  Increment f;
  const StatementGuard guard(f.fusion);
  EXPECT_DEATH(f.fusion.SetOperand(f.add, 1, f.x), "is_newer_than_guard");
  EXPECT_DEATH(f.fusion.RemoveExpr(f.leave), "is_newer_than_guard");
  EXPECT_DEATH(f.fusion.SetType(f.y, {}), "is_newer_than_guard");
}

// Changes Fusions of its own at random. Returns them, and logs their text on the way.
std::vector<Fusion> ChangeAtRandom(const std::shared_ptr<IrContainer>& container, uint32_t seed,
                                   std::string& log) {
  std::mt19937 random(seed);
  std::vector<Fusion> fusions;
  const auto pick = [&](auto&& items) -> decltype(auto) { return items[random() % items.size()]; };
  const auto grow = [&](Fusion& f) {
    const std::vector<ValueId> values = f.All<Value>();
    const ValueId second = random() % 4 == 0 ? f.Zero() : pick(values);
    Builder(f, {f.entry()}).Emit(Op::kAdd, {pick(values), second});
  };
  for (int step = 0; step < 400; ++step) {
    if (fusions.size() < 2) fusions.push_back(Increment(container).fusion);
    Fusion& f = pick(fusions);
    const std::vector<ExprId> exprs = f.All<Expr>();
    const ExprId expr = pick(exprs);
    switch (random() % 10) {
      case 0:
        fusions.push_back(f);
        break;
      case 1:
        swap(f, pick(fusions));
        break;
      case 2:
        fusions.erase(fusions.begin() + random() % fusions.size());
        continue;
      case 3:
        if (f[expr].op != Op::kAdd) break;
        f.ReplaceUses(f[expr].result(), f.inputs()[0]);
        f.Erase(expr);
        break;
      case 4:
        f.SetOperand(expr, 0, f.One());
        break;
      case 5: {
        const std::string before = Print(f);
        {
          const StatementGuard guard(f);
          for (int i = 0; i < 3; ++i) grow(f);
        }
        EXPECT_EQ(Print(f), before);
        break;
      }
      default:
        grow(f);
    }
    const Fusion& any = pick(fusions);
    EXPECT_TRUE(UseIndexIsCurrent(any));
    if (step % 16 == 0) log += Print(any);
  }
  return fusions;
}

TEST(IrContainer, ThreadsThatShareItGetWhatEachWouldAlone) {
  constexpr uint32_t kThreads = 4;
  const auto shared = std::make_shared<IrContainer>();
  std::vector<std::vector<Fusion>> fusions(kThreads);
  std::vector<std::string> logs(kThreads);
  {
    std::vector<std::jthread> threads(kThreads);
    for (uint32_t i = 0; i < kThreads; ++i) {
      threads[i] = std::jthread([&, i] { fusions[i] = ChangeAtRandom(shared, i, logs[i]); });
    }
  }
  std::vector<ValueId> owned;
  size_t count = 0;
  for (uint32_t i = 0; i < kThreads; ++i) {
    std::string alone;
    ChangeAtRandom(std::make_shared<IrContainer>(), i, alone);
    EXPECT_EQ(logs[i], alone);
    count += fusions[i].size();
    for (const Fusion& f : fusions[i]) std::ranges::copy(f.All<Value>(), std::back_inserter(owned));
  }
  std::ranges::sort(owned);
  EXPECT_EQ(shared->Live<Value>(), owned);
  EXPECT_EQ(shared->fusion_count(), count);
}

}  // namespace
}  // namespace kiln::core
