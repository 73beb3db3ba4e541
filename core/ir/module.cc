#include "core/ir/module.h"

#include <utility>

#include "absl/container/flat_hash_set.h"

namespace kiln::core {
namespace {

std::vector<Fusion*> CalleesOf(const Module& module, const Fusion& caller) {
  std::vector<Fusion*> callees;
  for (const ExprId id : caller.All<Expr>()) {
    if (caller[id].op != Op::kCall) continue;
    if (Fusion* callee = module.Find(caller[id].Get(attr::kCallee))) callees.push_back(callee);
  }
  return callees;
}

}  // namespace

Fusion& Module::Add(Fusion function) {
  KILN_CHECK(function.container() == container_);
  Fusion& added = *functions_.emplace_back(std::make_unique<Fusion>(std::move(function)));
  const bool name_is_new = by_name_.emplace(added.name(), &added).second;
  KILN_CHECK(name_is_new);
  return added;
}

Fusion* Module::Find(absl::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

std::vector<Fusion*> Module::functions() {
  std::vector<Fusion*> all;
  all.reserve(functions_.size());
  for (const auto& function : functions_) all.push_back(function.get());
  return all;
}

std::vector<const Fusion*> Module::functions() const {
  const std::vector<Fusion*> all = const_cast<Module*>(this)->functions();
  return {all.begin(), all.end()};
}

std::vector<std::string> Module::UncalledFunctions() const {
  absl::flat_hash_set<const Fusion*> called;
  for (const auto& function : functions_) {
    for (const Fusion* callee : CalleesOf(*this, *function)) {
      if (callee != function.get()) called.insert(callee);
    }
  }
  std::vector<std::string> names;
  for (const auto& function : functions_) {
    if (!called.contains(function.get())) names.push_back(function->name());
  }
  return names;
}

std::vector<Fusion*> Module::CalleesFirst(const std::vector<std::string>& roots) const {
  std::vector<Fusion*> order;
  absl::flat_hash_set<const Fusion*> seen;
  std::vector<std::pair<Fusion*, std::vector<Fusion*>>> path;
  const auto enter = [&](Fusion* function) {
    if (seen.insert(function).second) path.emplace_back(function, CalleesOf(*this, *function));
  };
  for (const std::string& root : roots) {
    enter(Find(root));
    while (!path.empty()) {
      auto& [function, callees] = path.back();
      if (callees.empty()) {
        order.push_back(function);
        path.pop_back();
        continue;
      }
      Fusion* callee = callees.back();
      callees.pop_back();
      enter(callee);
    }
  }
  return order;
}

std::vector<Fusion*> Module::CalleesFirst() const {
  std::vector<std::string> names;
  names.reserve(functions_.size());
  for (const auto& function : functions_) names.push_back(function->name());
  return CalleesFirst(names);
}

bool Module::RemoveUnreachable() {
  const std::vector<Fusion*> order = CalleesFirst(entry_points_);
  const absl::flat_hash_set<const Fusion*> reached(order.begin(), order.end());
  return std::erase_if(functions_, [&](const std::unique_ptr<Fusion>& function) {
           return !reached.contains(function.get()) && by_name_.erase(function->name()) != 0;
         }) != 0;
}

}  // namespace kiln::core
