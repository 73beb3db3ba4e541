// Statements that own bodies.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/fuzz/constructs.h"

namespace kiln::core::fuzz {
namespace {

constexpr int64_t kMostRunsOfABody = 600;

// One body of a statement.
struct BodyPlan {
  Slots arguments;
  Slots results;
  int64_t runs = 1;
  bool loops = false;
  bool may_be_graph = true;
  std::function<void(const Vars& arguments)> prologue = [](const Vars&) {};
  // Ends a block, if not with a `yield` of the results.
  std::function<void(const Vars& arguments)> leave = {};
};

// Adds the text to `text`, and returns what became of the scope.
Scope WriteBody(Writer& w, const BodyPlan& plan, std::string& text) {
  return w.Fork([&] {
    Scope& scope = w.scope();
    const BodyKind kind = AnyBodyKind(w, plan.may_be_graph);
    if (IsGraph(kind)) scope.first_visible = scope.values.size();
    if (plan.loops) scope.first_consumable = scope.values.size();
    scope.runs *= plan.runs;
    FreezeOtherVersions(w, plan.results);
    const Vars arguments = w.Receive(plan.arguments);
    const auto write = [&] {
      plan.prologue(arguments);
      WriteSome(w, 4);
    };
    const auto leave = [&] {
      if (plan.leave) return plan.leave(arguments);
      Slots results = plan.results;
      // Some carried values stay as they are.
      for (size_t i = 0; plan.loops && i < std::min(results.size(), arguments.size()); ++i) {
        const Var& same = arguments[arguments.size() - 1 - i];
        Slot& slot = results[results.size() - 1 - i];
        if (same.type.Plain() == slot.type.Plain() && w.random().Percent(15)) slot.preferred = same;
      }
      w.Line("yield " + w.Names(w.Give(results)));
    };
    absl::StrAppend(&text, Declare(arguments), arguments.empty() ? "" : " ",
                    w.Braces(kind, write, leave));
  });
}

// Slots for what a body has computed.
Slots WithMoreResults(Writer& w, Slots slots) {
  if (w.random().Percent(50)) slots.push_back({{w.AnyDtype(), w.AnyShape()}});
  return slots;
}

void WriteArms(Writer& w, const Var& condition, const Vars& forwarded, const BodyPlan& taken) {
  std::string bodies;
  const Scope first = WriteBody(w, taken, bodies);
  BodyPlan other = taken;
  other.prologue = [](const Vars&) {};
  bodies += " else ";
  w.Absorb(WriteBody(w, other, bodies));
  w.Absorb(first);
  Vars operands = forwarded;
  operands.insert(operands.begin(), condition);
  w.EmitOwner(w.Call("if", operands), taken.results, bodies);
}

// A tensor whose rows a statement here can read.
std::optional<Var> FindTable(Writer& w) {
  return w.Find([&](const Var& value) {
    return w.scope().in_kernel ? value.type.rank() == 1 : !value.type.is_scalar();
  });
}

Slot SlotFor(Writer& w, const Var& value) {
  const bool owned = w.CanConsume(value);
  return {value.type, owned, owned ? value.version_of : 0, value};
}

}  // namespace

BodyKind AnyBodyKind(Writer& w, bool may_be_graph) {
  if (may_be_graph && w.random().Percent(18)) return BodyKind::kDigraph;
  return w.random().Percent(30) ? BodyKind::kCfg : BodyKind::kBlock;
}

Var TripCount(Writer& w) {
  if (w.random().Percent(35)) return w.Constant(Dtype::kI64, w.random().Between(0, 4));
  const Var any = w.Obtain({Dtype::kI64});
  return w.Apply(w.random().OneOf({Op::kMod, Op::kMod, Op::kRem}),
                 {any, IntegerLiteral(Dtype::kI64, 5)});
}

Slots WithoutMostPreferences(Writer& w, Slots slots) {
  for (Slot& slot : slots) {
    if (w.random().Percent(85)) slot.preferred.reset();
  }
  return slots;
}

void FreezeOtherVersions(Writer& w, const Slots& slots) {
  for (const Var& value : w.scope().values) {
    if (value.version_of != 0 &&
        std::ranges::count(slots, value.version_of, &Slot::version_of) == 0) {
      w.scope().frozen_versions.insert(value.version_of);
    }
  }
}

void WriteIf(Writer& w) {
  const Var condition = w.Share(w.Condition());
  const Slots slots = w.AnySlots(3);
  const bool forwards = w.random().Percent(50);
  const Vars forwarded = forwards ? w.Give(slots) : Vars();
  WriteArms(w, condition, forwarded,
            {.arguments = forwards ? slots : Slots(),
             .results = WithMoreResults(w, WithoutMostPreferences(w, slots)),
             .may_be_graph = forwards});
}

// An access under a test of its index, which is now and then off by one.
void WriteGuardedAccess(Writer& w) {
  const std::optional<Var> table = FindTable(w);
  if (!table) return;
  const Var index = w.Share(w.Obtain({Dtype::kI64}));
  const auto test = [&](Op right, Op wrong, const Var& bound) {
    return w.Apply(w.random().Percent(92) ? right : wrong, {index, bound});
  };
  const Var condition = w.Apply(Op::kAnd, {test(Op::kGt, Op::kGe, IntegerLiteral(Dtype::kI64, -1)),
                                           test(Op::kLt, Op::kLe, w.Dim(*table, 0))});
  Type row = table->type.Plain();
  row.shape.erase(row.shape.begin());
  BodyPlan plan{.results = {{row}}, .may_be_graph = false};
  if (!w.scope().in_kernel) plan.results.push_back(SlotFor(w, *table));
  plan.results.back().preferred.reset();
  if (w.random().Percent(40)) plan.arguments = {{{Dtype::kI64, {}, /*ssi=*/true}}};
  plan.prologue = [&](const Vars& known) {
    WriteRowAccess(w, *table, known.empty() ? index : known[0]);
  };
  WriteArms(w, condition, Vars(plan.arguments.size(), index), plan);
}

void WriteEarlyExit(Writer& w) {
  const bool branches = w.scope().in_cfg && w.random().Percent(70);
  if (!branches && !w.scope().may_return) return;
  const Var condition = w.Apply(Op::kAnd, {w.Condition(), w.Condition()});
  if (branches) {
    const std::string leaves = w.NewName("^exit");
    const std::string stays = w.NewName("^stay");
    w.Line(absl::StrCat("cond_br ", w.Names({condition}), ", ", leaves, ", ", stays));
    w.Line(leaves + ":");
    w.Fork([&] {
      // After a yield, the outer body goes on with the values that it had.
      const size_t consumable = w.scope().first_consumable;
      if (w.scope().depth != 0) w.scope().first_consumable = w.scope().values.size();
      WriteSome(w, 2);
      w.scope().first_consumable = consumable;
      w.scope().may_return&& w.random().Percent(30) ? w.DeferReturn() : w.scope().leave();
    });
    w.Line(stays + ":");
    return;
  }
  std::string body;
  w.Fork([&] {
    body = w.Braces(BodyKind::kBlock, [&] { WriteSome(w, 2); }, [&] { w.DeferReturn(); });
  });
  w.EmitOwner(w.Call("if", {condition}), {},
              body + (w.random().Percent(50) ? " else { yield }" : ""));
}

void WriteFor(Writer& w) {
  const auto number = [](int64_t value) { return IntegerLiteral(Dtype::kI64, value); };
  std::optional<Var> table = w.random().Percent(35) ? FindTable(w) : std::nullopt;
  if (table && w.SizeOf({table->type.shape[0]}) > 17) table.reset();
  const int64_t trips = table ? w.SizeOf({table->type.shape[0]}) : 3;
  if (trips * w.scope().runs > kMostRunsOfABody) return;

  const Var count = table ? w.Dim(*table, 0) : TripCount(w);
  Vars operands = {number(table ? 0 : w.random().OneOf({0, 0, 1, -2})), count,
                   number(w.random().OneOf({1, 1, 1, 2, 4}))};
  if (w.random().Percent(20)) {
    operands = {w.Apply(Op::kSub, {count, number(1)}), number(-1),
                number(-w.random().Between(1, 2))};
  } else if (!table && w.random().Percent(10)) {
    operands[2] = w.Apply(Op::kSub, {TripCount(w), number(1)});
  }
  const bool carries_table = table && !w.scope().in_kernel;
  const Slots slots = carries_table ? Slots{SlotFor(w, *table)} : w.AnySlots(3);
  std::ranges::copy(w.Give(slots), std::back_inserter(operands));

  BodyPlan plan{.arguments = slots,
                .results = WithoutMostPreferences(w, slots),
                .runs = trips,
                .loops = true,
                .may_be_graph = carries_table || !table};
  plan.arguments.insert(plan.arguments.begin(), Slot{{Dtype::kI64}});
  if (table) {
    plan.prologue = [&](const Vars& arguments) {
      WriteRowAccess(w, carries_table ? arguments[1] : *table, arguments[0]);
    };
  }
  std::string body;
  w.Absorb(WriteBody(w, plan, body));
  w.EmitOwner(w.Call("for", operands), slots, body);
}

void WriteWhile(Writer& w) {
  if (3 * w.scope().runs > kMostRunsOfABody) return;
  const Var count = TripCount(w);
  Slots slots = w.AnySlots(3);
  slots.insert(slots.begin(), {{Dtype::kI64, {}, w.random().Percent(30)}, false, 0, count});
  const Vars operands = w.Give(slots);
  slots = WithoutMostPreferences(w, slots);

  BodyPlan plan{.arguments = slots, .results = slots, .runs = 3, .loops = true};
  plan.leave = [&](const Vars& arguments) {
    Var goes_on = w.Apply(Op::kGt, {arguments[0], IntegerLiteral(Dtype::kI64, 0)});
    if (w.random().Percent(30)) goes_on = w.Apply(Op::kAnd, {goes_on, w.Condition()});
    goes_on = w.Share(goes_on);
    Slots passed = slots;
    for (size_t i = 0; i < slots.size(); ++i) {
      if (i == 0 || w.random().Percent(75)) passed[i].preferred = arguments[i];
    }
    w.Line(absl::StrCat("condition ", w.Names({goes_on}), ", ", w.Names(w.Give(passed))));
  };
  std::string bodies;
  w.Absorb(WriteBody(w, plan, bodies));
  plan.leave = [&](const Vars& arguments) {
    Slots carried = slots;
    carried[0].preferred = w.Apply(Op::kSub, {arguments[0], IntegerLiteral(Dtype::kI64, 1)});
    w.Line("yield " + w.Names(w.Give(carried)));
  };
  bodies += " do ";
  w.Absorb(WriteBody(w, plan, bodies));
  w.EmitOwner(w.Call("while", operands), slots, bodies);
}

void WriteRegion(Writer& w) {
  const Slots slots = w.AnySlots(3);
  const Vars operands = w.Give(slots);
  const Slots results = WithMoreResults(w, WithoutMostPreferences(w, slots));
  std::string body;
  w.Absorb(WriteBody(w, {slots, results}, body));
  w.EmitOwner(w.Call("region", operands), results, body);
}

std::string PerElementBody(Writer& w, const Slots& arguments, const Slots& results, int64_t runs) {
  std::string body;
  w.Absorb(w.Fork([&] {
    w.scope().in_kernel = true;
    w.scope().may_return = false;
    w.Absorb(WriteBody(w, {arguments, results, runs, /*loops=*/true}, body));
  }));
  return body;
}

std::string AssociativeBody(Writer& w, const Slots& totals, bool commutative) {
  Vars arguments;
  for (int side = 0; side < 2; ++side) {
    for (const Slot& total : totals) arguments.push_back({w.NewName("%c"), total.type});
  }
  std::string statements;
  std::vector<std::string> results;
  for (size_t i = 0; i < totals.size(); ++i) {
    const Dtype dtype = totals[i].type.dtype;
    const std::string& earlier = arguments[i].name;
    const std::string& later = arguments[totals.size() + i].name;
    if (!commutative && w.random().Percent(30)) {
      results.push_back(w.random().Percent(50) ? earlier : later);
      continue;
    }
    const Op op = IsFloat(dtype)     ? w.random().OneOf({Op::kMin, Op::kMax})
                  : IsInteger(dtype) ? w.random().OneOf({Op::kAdd, Op::kMul, Op::kXor, Op::kMin})
                                     : w.random().OneOf({Op::kAnd, Op::kOr, Op::kXor});
    results.push_back(w.NewName("%c"));
    absl::StrAppend(&statements, "\n  ", results.back(), " = ", Name(op), "(", earlier, ", ", later,
                    ")");
  }
  return absl::StrCat(Declare(arguments), " {", statements, "\n  yield ",
                      absl::StrJoin(results, ", "), "\n}");
}

void WriteMap(Writer& w) {
  Vars operands = {w.Any()};
  const Shape shape = operands[0].type.shape;
  if (w.SizeOf(shape) * w.scope().runs > kMostRunsOfABody) return;
  while (w.random().Percent(40)) {
    operands.push_back(w.Obtain({w.AnyDtype(), w.random().Percent(80) ? shape : Shape()}));
  }
  Slots arguments;
  for (const Var& operand : operands) arguments.push_back({{operand.type.dtype}});
  Slots results(w.random().OneOf({1, 1, 1, 2}));
  for (Slot& result : results) result.type.dtype = w.AnyDtype();
  const std::string body = PerElementBody(w, arguments, results, w.SizeOf(shape));
  for (Slot& result : results) result = {{result.type.dtype, shape}, /*owned=*/true};
  w.EmitOwner(w.Call("map", operands), results, body);
}

void WriteGeneralReduction(Writer& w) {
  Vars operands = {w.Any(DtypeClass::kAllDtypes, 1)};
  Shape shape = operands[0].type.shape;
  if (w.SizeOf(shape) * w.scope().runs > kMostRunsOfABody) return;
  if (w.random().Percent(35)) operands.push_back(w.Obtain({w.AnyDtype(), shape}));
  Slots totals;
  for (const Var& operand : operands) totals.push_back({{operand.type.dtype}});
  Slots arguments = totals;
  arguments.insert(arguments.end(), totals.begin(), totals.end());

  const int64_t runs = w.SizeOf(shape);
  const bool scans = w.random().Percent(35);
  Integers axes = {w.random().Below(std::ssize(shape))};
  if (!scans) {
    if (axes[0] > 0 && w.random().Percent(30)) axes.push_back(0);
    for (const int64_t axis : axes) shape.erase(shape.begin() + axis);
    for (const Slot& total : totals) operands.push_back(w.Obtain(total.type));
  }
  const bool any_order = w.random().Percent(40);
  const std::string body = any_order ? AssociativeBody(w, totals, /*commutative=*/!scans)
                                     : PerElementBody(w, arguments, totals, runs);
  const char* order = any_order ? ", order=any" : "";
  for (Slot& total : totals) total = {{total.type.dtype, shape}, /*owned=*/true};
  w.EmitOwner(scans ? w.Call("scan", operands, absl::StrCat("axis=", axes[0], order))
                    : w.Call("reduce", operands, "axes=" + List(axes) + order),
              totals, body);
}

}  // namespace kiln::core::fuzz
