#include "core/network/policies.h"

#include <utility>

#include "core/network/contract_policy.h"

namespace kiln::core {

PolicyRegistry::PolicyRegistry() { Register("contract", CheapOrder); }

PolicyRegistry& PolicyRegistry::Global() {
  static auto* const registry = new PolicyRegistry();
  return *registry;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): try_emplace moves it.
bool PolicyRegistry::Register(absl::string_view name, Policy policy) {
  const std::lock_guard lock(mutex_);
  return policies_.try_emplace(std::string(name), std::move(policy)).second;
}

const Policy* PolicyRegistry::Find(absl::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = policies_.find(std::string(name));
  return found == policies_.end() ? nullptr : &found->second;
}

std::vector<std::string> PolicyRegistry::Names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  names.reserve(policies_.size());
  for (const auto& [name, policy] : policies_) names.push_back(name);
  return names;
}

}  // namespace kiln::core
