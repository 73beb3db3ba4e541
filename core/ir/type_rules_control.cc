// Type rules of the ops that own bodies, leave them, or call.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/ir/forwarding.h"
#include "core/ir/network.h"
#include "core/ir/symbols.h"
#include "core/ir/type_rules.h"
#include "core/ir/typing.h"
#include "core/ir/walk.h"
#include "core/support/spelling.h"

namespace kiln::core {
namespace {

using Types = std::vector<Type>;

Types TypesOf(const Fusion& fusion, ValueSpan values) {
  Types types;
  for (const ValueId value : values) types.push_back(fusion.type(value));
  return types;
}

ValueSpan Forwarded(const Expr& expr) {
  return ValueSpan(expr.operands).subspan(FirstForwardedOperand(expr.op));
}

// Checks `count` operands of `giver`, from `first`, against what `taker` needs.
bool ExpectPassed(Typing& t, const Expr& giver, size_t first, size_t count, const Types& wanted,
                  absl::string_view taker) {
  if (count != wanted.size()) {
    return t.FailAt(giver.location, Code::kArityMismatch,
                    absl::StrFormat("%s needs %s, but %s gives %d", taker,
                                    Plural(wanted.size(), "value"), Name(giver.op), count));
  }
  bool fits = true;
  for (size_t i = 0; i < count; ++i) {
    fits &= t.Expect(giver.operands[first + i], wanted[i], taker, giver.OperandLocation(first + i));
  }
  return fits;
}

bool ExpectForwarded(Typing& t, const Expr& giver, const Types& wanted, absl::string_view taker) {
  return ExpectPassed(t, giver, FirstForwardedOperand(giver.op), Forwarded(giver).size(), wanted,
                      taker);
}

bool ExpectArguments(Typing& t, BodyId body, const Types& given) {
  const Values& arguments = t.fusion()[t.fusion()[body].entry()].arguments;
  if (arguments.size() != given.size()) {
    return t.Fail(Code::kArityMismatch, "the body of this %s needs %s, but has %d", t.name(),
                  Plural(given.size(), "argument"), arguments.size());
  }
  bool fits = true;
  for (size_t i = 0; i < given.size(); ++i) {
    fits &= t.Expect(arguments[i], given[i], absl::StrCat("the body of this ", t.name()),
                     t.fusion()[arguments[i]].location);
  }
  return fits;
}

// Checks what leaves `body` against `wanted`, or sets `wanted` from it. A body may have no exit.
bool MatchExits(Typing& t, BodyId body, std::optional<Types>& wanted, Op exit = Op::kYield) {
  const Fusion& fusion = t.fusion();
  const std::string taker = absl::StrCat("this ", t.name());
  if (fusion[body].kind == BodyKind::kUngraph) {
    const std::optional<Network> network = Network::Of(fusion, body);
    if (!wanted) wanted = {network ? network->result : Type{}};
    return !network ||
           (wanted->size() == 1 && wanted->front().dtype == network->result.dtype &&
            t.Same(wanted->front().shape, network->result.shape)) ||
           t.FailAt(fusion[body].location, Code::kShapeMismatch,
                    absl::StrCat("the network gives ", network->result.ToString(), ", which ",
                                 taker, " does not need"));
  }
  bool fits = true;
  for (const ExprId id : ExitsOf(fusion, body)) {
    const Expr& leaving = fusion[id];
    if (leaving.op != exit) continue;
    if (exit == Op::kCondition) {
      fits &=
          t.Expect(leaving.operands[0], {Dtype::kBool}, "condition", leaving.OperandLocation(0));
    }
    if (!wanted) wanted = TypesOf(fusion, Forwarded(leaving));
    if (!ExpectForwarded(t, leaving, *wanted, taker)) return false;
    for (size_t i = 0; i < wanted->size(); ++i) {
      const Type& given = fusion.type(Forwarded(leaving)[i]);
      if (given.is_set()) FillUnknown((*wanted)[i].shape, given.shape);
    }
  }
  return fits;
}

bool EndsProperly(const Fusion& fusion, BodyId body) {
  return std::ranges::all_of(fusion[body].blocks, [&](BlockId block) {
    const Expr* last = TerminatorOf(fusion, block);
    return last && last->op != Op::kCondition;
  });
}

// If every path returns from the function, only the declared types say what the results are.
void GiveExits(Typing& t, const std::optional<Types>& exits) {
  if (exits) {
    for (const Type& type : *exits) t.Give(type);
    return;
  }
  const bool well_formed = std::ranges::all_of(
      t.expr().bodies, [&](BodyId body) { return EndsProperly(t.fusion(), body); });
  for (size_t i = 0; i < t.expr().results.size(); ++i) {
    if (well_formed && !t.declared(i).is_set()) {
      t.Fail(Code::kMissingType, "this %s never yields, so its results need types", t.name());
      return;
    }
    t.Give(t.declared(i));
  }
}

// Gives the callee's symbols their values, and passes its assumptions on to the caller.
std::optional<SymbolMap> BindChecked(Typing& t, const Fusion& callee) {
  SymbolMap symbols = BindCall(t.fusion(), t.expr(), callee);
  UsedSymbolCache own;
  UsedSymbolCache& used = t.callee_symbols() ? *t.callee_symbols() : own;
  for (const auto& [name, source] : SymbolSources(callee)) {
    if (source.axis || !used.Of(callee).contains(name)) continue;
    if (const std::optional<Extent> extent = symbols(name)) {
      t.Require(*extent, Comparison::kGe, 0, "an extent is negative", Code::kBadExtent);
      continue;
    }
    t.FailAt(t.expr().OperandLocation(source.parameter), Code::kUnboundSymbol,
             absl::StrFormat("@%s uses %%%s as an extent, so it needs a constant, a dim, a "
                             "parameter, or arithmetic on those",
                             callee.name(), name));
    return std::nullopt;
  }
  for (const Fact& stated : callee.axioms().facts()) {
    const Fact fact = stated.Substitute(symbols);
    t.Require(fact.left, fact.comparison, fact.right,
              absl::StrCat("@", callee.name(), " assumes ", stated.ToString()),
              Code::kFalseAssumption);
  }
  return symbols;
}

}  // namespace

void TypeCall(Typing& t) {
  const Fusion* callee = t.module()->Callee(t.expr());
  if (!callee) {
    const std::string& name = t.expr().Get(attr::kCallee);
    Speller speller(name);
    if (t.is_heard()) {
      for (const Fusion* function : t.module()->functions()) speller.Consider(function->name());
    }
    t.Fail(Code::kUndefinedFunction, "there is no function @%s%s", name, speller.Hint("@"));
    return;
  }
  const std::string taker = "@" + callee->name();
  Types parameters = TypesOf(*callee, callee->inputs());
  const auto same_rank = [&](const Type& parameter, ValueId argument) {
    return parameter.rank() == t.fusion().type(argument).rank();
  };
  if (!std::ranges::equal(parameters, t.expr().operands, same_rank)) {
    for (Type& type : parameters) std::ranges::fill(type.shape, Extent::Unknown());
    if (ExpectForwarded(t, t.expr(), parameters, taker)) {
      // The parameter's own type was reported as wrong.
      for (size_t i = 0; i < t.expr().results.size(); ++i) t.Give({});
    }
    return;
  }
  const std::optional<SymbolMap> symbols = BindChecked(t, *callee);
  if (!symbols) return;
  for (Type& type : parameters) type = type.Substitute(*symbols);
  ExpectForwarded(t, t.expr(), parameters, taker);
  for (const Type& type : callee->signature().results) t.Give(type.Substitute(*symbols));
}

void TypeReturn(Typing& t) {
  ExpectForwarded(t, t.expr(), t.fusion().signature().results, "@" + t.fusion().name());
}

void TypeBranch(Typing& t) {
  const Expr& expr = t.expr();
  if (expr.op == Op::kCondBr) t.ExpectOperand(0, {Dtype::kBool});
  for (size_t i = 0; i < expr.successors.size(); ++i) {
    const Block& target = t.fusion()[expr.successors[i].block];
    ExpectPassed(t, expr, expr.FirstArgument(i), expr.successors[i].argument_count,
                 TypesOf(t.fusion(), target.arguments), "^" + target.label);
  }
}

void TypeIf(Typing& t) {
  t.ExpectOperand(0, {Dtype::kBool});
  if (t.expr().bodies.size() == 1 && !t.expr().results.empty()) {
    t.Fail(Code::kArityMismatch, "an if with results needs an else");
    return;
  }
  TypeRegion(t);
}

void TypeRegion(Typing& t) {
  std::optional<Types> exits;
  for (const BodyId body : t.expr().bodies) {
    ExpectArguments(t, body, TypesOf(t.fusion(), Forwarded(t.expr())));
    MatchExits(t, body, exits);
  }
  GiveExits(t, exits);
}

void TypeFor(Typing& t) {
  for (size_t i = 0; i < 3; ++i) t.ExpectIndex(i, /*scalar=*/true);
  if (t.fusion().facts(t.expr().operands[2]).constant() == 0 &&
      t.fusion()[t.expr().operands[2]].literal) {
    t.Fail(Code::kBadLiteral, "the step of a for must not be 0");
  }
  const BodyId body = t.expr().bodies[0];
  Types arguments = TypesOf(t.fusion(), Forwarded(t.expr()));
  arguments.insert(arguments.begin(), Type{Dtype::kI64});
  if (!ExpectArguments(t, body, arguments)) return;
  std::optional<Types> carried = TypesOf(t.fusion(), CarriedArguments(t.fusion(), body));
  MatchExits(t, body, carried);
  GiveExits(t, carried);
}

void TypeWhile(Typing& t) {
  const BodyId test = t.expr().bodies[0];
  const BodyId body = t.expr().bodies[1];
  if (!ExpectArguments(t, test, TypesOf(t.fusion(), t.expr().operands))) return;
  std::optional<Types> carried = TypesOf(t.fusion(), CarriedArguments(t.fusion(), test));
  std::optional<Types> passed = TypesOf(t.fusion(), CarriedArguments(t.fusion(), body));
  MatchExits(t, test, passed, Op::kCondition);
  MatchExits(t, body, carried);
  GiveExits(t, passed);
}

void TypeMap(Typing& t) {
  Shape shape;
  Types elements;
  for (size_t i = 0; i < t.expr().operands.size(); ++i) {
    const Type& operand = t.operand(i);
    elements.push_back({operand.dtype});
    if (operand.is_scalar()) continue;
    if (shape.empty()) shape = operand.shape;
    if (!t.ExpectOperand(i, {operand.dtype, shape})) return;
    FillUnknown(shape, operand.shape);
  }
  std::optional<Types> exits;
  if (!ExpectArguments(t, t.expr().bodies[0], elements) ||
      !MatchExits(t, t.expr().bodies[0], exits)) {
    return;
  }
  if (!exits) return GiveExits(t, exits);
  for (const Type& type : *exits) {
    if (!type.is_scalar()) {
      t.Fail(Code::kShapeMismatch, "the body of a map yields rank 0, not %s", type.ToString());
    }
    t.Give({type.dtype, shape});
  }
}

bool ExpectCombiner(Typing& t, const std::vector<Dtype>& dtypes) {
  std::optional<Types> tuple = Types();
  for (const Dtype dtype : dtypes) tuple->push_back({dtype});
  Types both = *tuple;
  both.insert(both.end(), tuple->begin(), tuple->end());
  return ExpectArguments(t, t.expr().bodies[0], both) && MatchExits(t, t.expr().bodies[0], tuple);
}

void TypeRequire(Typing& t) {
  const auto names = ComparisonNames();
  const auto comparison =
      static_cast<Comparison>(std::ranges::find(names, t.expr().Get(attr::kOp)) - names.begin());
  t.Require(t.expr().Get(attr::kLeft), comparison, t.expr().Get(attr::kRight),
            "an assumption does not hold", Code::kFalseAssumption);
}

void TypeAssert(Typing& t) { t.ExpectOperand(0, {Dtype::kBool}); }

void TypeIndex(Typing& t) { t.Give({Dtype::kI64}); }

void TypeNode(Typing& t) {
  const Values& operands = t.expr().operands;
  if (t.operand(0).rank() + 1 != operands.size()) {
    t.Fail(Code::kArityMismatch, "%s, so its node needs %s, but has %d", t.DescribeOperand(0),
           Plural(t.operand(0).rank(), "edge"), operands.size() - 1);
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const Expr* definition = t.fusion().definition(operands[i]);
    if ((definition && definition->op == Op::kEdge) == (i > 0)) continue;
    t.FailAt(t.expr().OperandLocation(i), Code::kTypeMismatch,
             absl::StrCat("node takes a tensor and then edges, but ",
                          t.fusion().Describe(operands[i]), i > 0 ? " is no edge" : " is an edge"));
  }
}

}  // namespace kiln::core
