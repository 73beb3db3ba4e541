#ifndef KILN_CORE_NETWORK_CONTRACT_POLICY_H_
#define KILN_CORE_NETWORK_CONTRACT_POLICY_H_

#include <cstddef>

#include "core/network/policies.h"

namespace kiln::core {

inline constexpr size_t kMaxOptimalTensors = 12;

// The policy `contract`: the order with the fewest flops. A larger network is first brought down
// to kMaxOptimalTensors by greedy steps.
ContractionOrder CheapOrder(const Network& network);

}  // namespace kiln::core

#endif  // KILN_CORE_NETWORK_CONTRACT_POLICY_H_
