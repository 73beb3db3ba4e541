#ifndef KILN_CORE_VERIFY_BUFFER_FLOW_H_
#define KILN_CORE_VERIFY_BUFFER_FLOW_H_

#include <cstddef>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/ir/buffers.h"

namespace kiln::core {

// One function with all its nested bodies as one flow graph, cut down to what happens to the
// values that take part in writing in place. Loops and per-element bodies have back edges.
struct BufferFlow {
  struct Operand {
    ValueId value;
    size_t position;
    bool consumed = false;
  };

  // `value` gets a new buffer or, if it has sources, that of one of them.
  struct Definition {
    ValueId value;
    Values sources = {};
  };

  // Reads all its operands, then consumes some, then makes all its definitions at once.
  struct Step {
    const Expr* expr = nullptr;
    absl::InlinedVector<Operand, 2> operands = {};
    absl::InlinedVector<Definition, 1> definitions = {};
  };

  struct Node {
    std::vector<Step> steps;
    absl::InlinedVector<size_t, 2> successors;
    absl::InlinedVector<size_t, 2> predecessors;
  };

  // The entry is first. Only a back edge leads to an earlier node.
  std::vector<Node> nodes;

  static BufferFlow Of(const Module& module, const Buffers& buffers, const Fusion& function);
};

}  // namespace kiln::core

#endif  // KILN_CORE_VERIFY_BUFFER_FLOW_H_
