#ifndef KILN_CORE_PASSES_REWRITES_JUNCTIONS_H_
#define KILN_CORE_PASSES_REWRITES_JUNCTIONS_H_

#include <cstddef>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "core/ir/fusion.h"

namespace kiln::core {

// A place where paths meet: each sender hands on a row of values, and each receiver takes the row
// that arrives. One rewrite over junctions serves CFGs, `if`, `for`, `while` and `region` alike.
//
//   Senders                         Receivers
//   the branches to a block         its arguments
//   `if`, `region`                  each body's arguments
//   their yields                    their results
//   `for` and its yields            the carried arguments, and the results
//   `while` and its body's yields   the test's arguments
//   the test's conditions           the body's arguments, and the results
struct Junction {
  struct Sender {
    ExprId expr;
    size_t successor = 0;  // For a branch.

    ValueId Sent(const Fusion& fusion, size_t column) const;
  };

  std::vector<Sender> senders;
  absl::InlinedVector<BlockId, 2> blocks = {};  // The row is their last arguments.
  ExprId results_of = {};
  size_t width = 0;

  Values Receivers(const Fusion& fusion, size_t column) const;

  // Stops sending each column of which `is_dead` accepts all receivers, and appends those to
  // `dropped`. They stay, without a definition.
  void Drop(Fusion& fusion, absl::FunctionRef<bool(ValueId)> is_dead,
            std::vector<ValueId>& dropped);
};

// Those that have a column, each before those in its statement's bodies. A statement that owns an
// ungraph has none.
std::vector<Junction> FindJunctions(const Fusion& fusion);

// Removes values that have neither a definition nor a use.
void RemoveValues(Fusion& fusion, ValueSpan values);

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_REWRITES_JUNCTIONS_H_
