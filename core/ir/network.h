#ifndef KILN_CORE_IR_NETWORK_H_
#define KILN_CORE_IR_NETWORK_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "core/ir/fusion.h"

namespace kiln::core {

// An ungraph, read as a tensor network. Edges are numbered in text order.
struct Network {
  struct Node {
    ValueId tensor;
    std::vector<size_t> edges;  // One for each axis.
  };

  std::vector<Node> nodes;
  Shape edge_extents;
  std::vector<size_t> open_edges;  // One for each axis of the result.
  Type result;

  // Empty if the body is no valid network; `diagnostics`, if given, then says why.
  static std::optional<Network> Of(const Fusion& fusion, BodyId body,
                                   Diagnostics* diagnostics = nullptr);
};

}  // namespace kiln::core

#endif  // KILN_CORE_IR_NETWORK_H_
