// An ungraph has no order of its own. The policy that it names gives it one.

#ifndef KILN_CORE_NETWORK_POLICIES_H_
#define KILN_CORE_NETWORK_POLICIES_H_

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "core/ir/network.h"

namespace kiln::core {

// Joins two tensors into a new one. The nodes are tensors 0 to n - 1, and step i makes tensor n +
// i.
struct Contraction {
  size_t left;
  size_t right;

  friend bool operator==(const Contraction&, const Contraction&) = default;
};

// Uses every tensor but the last exactly once.
using ContractionOrder = std::vector<Contraction>;

using Policy = std::function<ContractionOrder(const Network&)>;

// Safe to use from several threads.
class PolicyRegistry {
 public:
  // The one that the verifier, the interpreter and the passes ask. It starts with `contract`.
  static PolicyRegistry& Global();

  // False, and nothing changes, if the name is taken.
  bool Register(absl::string_view name, Policy policy);

  // Null if there is none. A policy lasts as long as the registry.
  const Policy* Find(absl::string_view name) const;
  std::vector<std::string> Names() const;  // Sorted.

 private:
  PolicyRegistry();

  mutable std::mutex mutex_;
  std::map<std::string, Policy> policies_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_NETWORK_POLICIES_H_
