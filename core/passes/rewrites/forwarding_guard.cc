#include "core/passes/rewrites/forwarding_guard.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/ir/forwarding.h"

namespace kiln::core {
namespace {

bool MayBeReadUnwritten(const Module& module, const Fusion& function, ValueId parameter) {
  absl::flat_hash_set<ValueId> seen = {parameter};
  for (std::vector<ValueId> pending = {parameter}; !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    for (const Use& use : function[value].uses) {
      const Expr& user = function[use.expr];
      bool harmless = user.op == Op::kDim || Overwrites(module, user, use.operand) ||
                      (user.op == Op::kReturn && value != parameter);
      ForEachForward(function, use.expr, [&](size_t operand, ValueId receiver) {
        if (operand != use.operand) return;
        harmless = true;
        if (seen.insert(receiver).second) pending.push_back(receiver);
      });
      if (!harmless) return true;
    }
  }
  return false;
}

}  // namespace

std::optional<Buffers> BuffersIfWritten(const Module& module) {
  const auto writes = [](const Fusion* function) {
    const auto is_in_place = [&](ExprId id) { return Has((*function)[id].op, kInPlace); };
    return std::ranges::any_of(function->signature().parameters, &Parameter::writable) ||
           std::ranges::any_of(function->All<Expr>(), is_in_place);
  };
  if (std::ranges::none_of(module.functions(), writes)) return std::nullopt;
  return std::make_optional<Buffers>(module);
}

bool IsLiveSsi(const Fusion& fusion, ValueId value) {
  return fusion.type(value).ssi && !fusion[value].uses.empty();
}

bool HasLiveSsi(const Fusion& fusion, BlockId block) {
  bool found = false;
  for (const ValueId argument : fusion[block].arguments) found |= IsLiveSsi(fusion, argument);
  ForEachForward(fusion, fusion[block].last,
                 [&](size_t, ValueId receiver) { found |= IsLiveSsi(fusion, receiver); });
  return found;
}

void RelaxOutParameters(Module& module) {
  // To pass an `out` parameter to an `inout` one is to read it, so one change may call for another.
  for (bool changed = true; std::exchange(changed, false);) {
    for (Fusion* function : module.CalleesFirst()) {
      for (size_t i = 0; i < function->inputs().size(); ++i) {
        Access& access = function->mutable_signature().parameters[i].access;
        if (access != Access::kOut || !MayBeReadUnwritten(module, *function, function->inputs()[i]))
          continue;
        access = Access::kInout;
        changed = true;
      }
    }
  }
}

}  // namespace kiln::core
