#ifndef KILN_CORE_SCHEDULE_COMBINER_H_
#define KILN_CORE_SCHEDULE_COMBINER_H_

#include <optional>
#include <vector>

#include "core/schedule/evaluator.h"

namespace kiln::core {

// How a `reduce`, `argmax`, `scan` or scatter folds elements together. A state is the registers
// that stand for a run of elements.
class Combiner {
 public:
  // With `in_f64`, float sums and products are kept in f64: for a long run that is not a tree.
  Combiner(Evaluator& evaluator, const Expr& expr, bool in_f64 = false);

  // The operands whose elements it takes, one of each at a time.
  ValueSpan operands() const { return operands_; }
  // Otherwise it is a body of the program, which takes the elements from left to right.
  bool is_order_free() const { return expr_.bodies.empty(); }

  // The state of no elements.
  Values Initial();
  // The state of one element of each operand, at `position` in the run.
  Values Lift(const Values& elements, const Extent& position);
  Values Combine(const Values& earlier, const Values& later);
  // One register for each of the statement's results.
  Values Finish(const Values& state);

  // Turns a state of another Combiner for the same statement into one of this.
  Values Convert(Values state);

  // The state of the valid points of a site. `positions` has one for each.
  Values Fold(const Site& site, std::span<const Extent> positions);

 private:
  Evaluator& e_;
  const Expr& expr_;
  ValueSpan operands_;
  std::optional<Op> op_;
  Dtype element_;
  Dtype accumulator_;
};

// Whether summing so many f32 values one after another could lose too much.
bool NeedsF64Sum(Indexer& index, const Extent& count);

}  // namespace kiln::core

#endif  // KILN_CORE_SCHEDULE_COMBINER_H_
