#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "core/ir/dominance.h"
#include "core/ir/walk.h"
#include "core/verify/verifiers.h"

namespace kiln::core {
namespace {

class DominanceChecker {
 public:
  DominanceChecker(const Fusion& function, Diagnostics& diagnostics)
      : function_(function), diagnostics_(diagnostics) {}

  void Run() { CheckBody(function_.body(), nullptr); }

 private:
  // A body that the walk is in.
  struct Scope {
    BodyId graph;  // The innermost graph body that is this one or holds it.
    BlockId block = {};
    std::optional<Dominance> dominance = {};
  };

  void Pass(ValueSpan values) {
    for (const ValueId value : values) {
      const size_t number = function_[value].number;
      if (number >= passed_.size()) passed_.resize(2 * number + 64);
      passed_[number] = true;
    }
  }

  bool IsPassed(ValueId value) const {
    const size_t number = function_[value].number;
    return number < passed_.size() && passed_[number];
  }

  void CheckBody(BodyId id, const Scope* outer) {
    const Body& body = function_[id];
    Scope scope{IsGraph(body.kind) || !outer ? id : outer->graph};
    if (body.blocks.size() > 1) scope.dominance.emplace(function_, id);
    scopes_[id] = &scope;
    for (const BlockId block : body.blocks) {
      scope.block = block;
      Pass(function_[block].arguments);
      for (ExprId at = function_[block].first; at; at = function_[at].next) {
        const Expr& expr = function_[at];
        for (size_t i = 0; i < expr.operands.size(); ++i) CheckOperand(expr, i, scope);
        for (const BodyId owned : expr.bodies) CheckBody(owned, &scope);
        Pass(expr.results);
      }
    }
    scopes_.erase(id);
  }

  void CheckOperand(const Expr& expr, size_t position, const Scope& scope) {
    const ValueId value = expr.operands[position];
    if (function_[value].literal) return;
    const auto fail = [&](Code code, absl::string_view problem, const char* note) {
      Diagnostic& error =
          diagnostics_.Error(code, expr.OperandLocation(position),
                             absl::StrFormat("%s %s", function_.Describe(value), problem));
      const Expr* definition = function_.definition(value);
      if (note) error.AddNote(definition ? definition->location : function_[value].location, note);
    };

    const BlockId home = DefiningBlock(function_, value);
    if (!home) return fail(Code::kUndefinedValue, "is not defined", nullptr);
    const auto found = scopes_.find(function_[home].body);
    if (found == scopes_.end()) {
      return fail(Code::kUndefinedValue, "is not defined in this body",
                  "it is defined here; yield it");
    }
    const Scope& defining = *found->second;
    if (defining.graph != scope.graph) {
      return fail(Code::kUndefinedValue,
                  "is not defined in this graph, which sees only its own arguments",
                  "it is defined here; pass it as an operand of the graph's owner");
    }
    // A graph has no order; its cycles are reported with its form.
    if (IsGraph(function_[found->first].kind)) return;
    if (home == defining.block) {
      if (IsPassed(value)) return;
      return fail(Code::kNotDominated, "is used before it is defined", "it is defined here");
    }
    if (!Reaches(value, home, defining)) {
      fail(Code::kNotDominated, "is not defined on every path to this use",
           "it is defined here; pass it on as a block argument");
    }
  }

  bool Reaches(ValueId value, BlockId home, const Scope& scope) const {
    const Dominance& dominance = *scope.dominance;
    // No path leads to an unreachable block, but its types must still be inferred in some order.
    if (!dominance.IsReachable(scope.block)) {
      return dominance.IsReachable(home) || IsPassed(value);
    }
    return dominance.IsReachable(home) && dominance.Dominates(home, scope.block);
  }

  const Fusion& function_;
  Diagnostics& diagnostics_;
  absl::flat_hash_map<BodyId, const Scope*> scopes_;
  std::vector<bool> passed_;  // By a value's number: whether it is defined earlier in the text.
};

}  // namespace

void VerifyDefsDominateUses(const Module& module, Diagnostics& diagnostics) {
  for (const Fusion* function : module.functions()) DominanceChecker(*function, diagnostics).Run();
}

}  // namespace kiln::core
