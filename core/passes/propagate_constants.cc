// Runs the abstract interpreter, attaches its facts, and uses those that decide something.
//
//   ^small(%known: ssi<i64>):  // ..9       ->    ^small(%known: ssi<i64>):
//     %big = gt(%known, 20)                         br ^always
//     cond_br %big, ^never, ^always
//
// The statements whose results it replaces are left to `dce`, since some can still fail.

#include <algorithm>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/interp/abstract_interpreter.h"
#include "core/ir/buffers.h"
#include "core/ir/builder.h"
#include "core/ir/symbols.h"
#include "core/ir/walk.h"
#include "core/passes/passes.h"

namespace kiln::core {
namespace {

// A call checks that an i64 parameter is not negative for as long as some extent names it. Facts
// rely on that check, so it must outlast the statements that asked for it.
bool PinExtentParameters(Fusion& function) {
  std::set<std::string> loose;
  for (const auto& [name, source] : SymbolSources(function)) {
    if (!source.axis) loose.insert(name);
  }
  const auto is_pinned_by = [&](std::span<const Extent> extents) {
    for (const Extent& extent : extents) {
      extent.ForEachSymbol([&](const std::string& name) { loose.erase(name); });
    }
  };
  for (const ValueId input : function.inputs()) is_pinned_by(function.type(input).shape);
  for (const Type& result : function.signature().results) is_pinned_by(result.shape);
  for (const Fact& fact : function.axioms().facts()) is_pinned_by(Shape{fact.left, fact.right});
  if (loose.empty()) return false;
  const std::set<std::string> used = UsedSymbols(function);
  std::erase_if(loose, [&](const std::string& name) { return !used.contains(name); });
  for (const std::string& name : loose) {
    function.AddAxiom({Extent::Symbol(name), Comparison::kGe, 0, function.signature().location});
  }
  return !loose.empty();
}

// Attaches the facts. Returns the values that a constant might replace.
std::vector<ValueId> AttachFacts(Fusion& function, FunctionFacts& found) {
  std::vector<ValueId> constants;
  for (const ValueId id : function.All<Value>()) {
    const Value& value = function[id];
    if (value.literal) continue;
    const auto entry = found.find(id);
    ValueFacts facts =
        entry == found.end() ? ValueFacts::Of(value.type.dtype) : std::move(entry->second);
    const Expr* definition = function.definition(id);
    if (facts.constant() && !value.uses.empty() &&
        (!definition || definition->op != Op::kConstant)) {
      constants.push_back(id);
    }
    function.SetFacts(id, std::move(facts));
  }
  return constants;
}

bool ReplaceKnownValues(Fusion& function, const std::vector<ValueId>& values,
                        const Buffers& buffers) {
  const bool has_calls = std::ranges::any_of(
      function.All<Expr>(), [&](ExprId id) { return function[id].op == Op::kCall; });
  // The types of a call may depend on how its arguments are computed.
  std::vector<ValueId> replaced = values;
  std::erase_if(replaced, [&](ValueId id) {
    return buffers.IsWritten(id) || (has_calls && AsExtent(function, id)) ||
           function[function[DefiningBlock(function, id)].body].kind == BodyKind::kUngraph;
  });
  for (const ValueId id : replaced) {
    const Expr* definition = function.definition(id);
    const BlockId block = DefiningBlock(function, id);
    Builder builder(function, {block, definition ? definition->next : function[block].first},
                    definition ? definition->location : function[id].location);
    const ValueFacts facts = function.facts(id);
    const Type& type = function.type(id);
    const Element element = facts.constant().value_or(0);
    const ValueId constant = builder.Constant(type.Plain(), element);
    // The other facts may hold only on this path, and a constant is free to move.
    function.SetFacts(constant, ValueFacts::Exactly(type.dtype, element));
    Replace(function, id, constant);
  }
  return !replaced.empty();
}

// Leaves a `region` with the arm that is taken, if there is one.
void KeepArm(Fusion& function, ExprId id, size_t arm) {
  const Expr& choice = function[id];
  if (arm >= choice.bodies.size()) return function.Erase(id);
  Expr region{.op = Op::kRegion,
              .operands = {choice.operands.begin() + 1, choice.operands.end()},
              .results = choice.results,
              .bodies = {function.ReleaseBody(id, arm)},
              .location = choice.location};
  const InsertionPoint where{choice.block, choice.next};
  function.RemoveExpr(id);
  function.AddExpr(std::move(region), where);
}

void EraseUnreachedBlocks(Fusion& function, BodyId body) {
  const std::vector<BlockId> order = ReversePostOrder(function, body);
  const absl::flat_hash_set<BlockId> reached(order.begin(), order.end());
  std::vector<BlockId> others = function[body].blocks;
  std::erase_if(others, [&](BlockId block) { return reached.contains(block); });
  function.EraseBlocks(others);
}

bool RemoveDecidedBranches(Fusion& function) {
  bool changed = false;
  std::set<BodyId> rerouted;
  for (const ExprId id : function.All<Expr>()) {
    if (!function.Owns(id)) continue;
    const Expr& expr = function[id];
    if (expr.op != Op::kCondBr && expr.op != Op::kIf && expr.op != Op::kAssert) continue;
    const std::optional<Element> outcome = function.facts(expr.operands[0]).constant();
    if (!outcome || (expr.op == Op::kAssert && *outcome == 0)) continue;
    const size_t way = *outcome != 0 ? 0 : 1;
    if (expr.op == Op::kCondBr) {
      const ValueSpan arguments = expr.Arguments(way);
      Builder::Before(function, id)
          .Branch({expr.successors[way].block, {arguments.begin(), arguments.end()}});
      rerouted.insert(function[expr.block].body);
      function.Erase(id);
    } else {
      KeepArm(function, id, way);
    }
    changed = true;
  }
  for (const BodyId body : rerouted) {
    if (function.Owns(body)) EraseUnreachedBlocks(function, body);
  }
  return changed;
}

absl::StatusOr<bool> PropagateConstants(Module& module, PassContext& context) {
  absl::StatusOr<ModuleFacts> facts = AnalyzeModule(module);
  if (absl::IsResourceExhausted(facts.status())) {
    if (context.remarks) {
      context.diagnostics.Remark(Code::kFoldingGaveUp,
                                 module.functions().front()->signature().location,
                                 "range analysis takes too long, so every bounds check stays");
    }
    facts = ModuleFacts();
  }
  if (!facts.ok()) return facts.status();

  bool changed = false;
  std::optional<Buffers> buffers;
  for (Fusion* function : module.functions()) {
    changed |= PinExtentParameters(*function);
    const std::vector<ValueId> constants = AttachFacts(*function, (*facts)[function]);
    if (!constants.empty()) {
      if (!buffers) buffers.emplace(module);
      changed |= ReplaceKnownValues(*function, constants, *buffers);
    }
    changed |= RemoveDecidedBranches(*function);
  }
  return changed;
}

}  // namespace

const Pass kPropagateConstantsPass = {
    .name = "propagate-constants",
    .summary = "Finds constants, ranges and divisibility, and removes the branches they decide",
    .required = {Property::kShapesKnown},
    .produced = {Property::kFactsAttached},
    .run = PropagateConstants};

}  // namespace kiln::core
