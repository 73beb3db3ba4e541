#ifndef KILN_CORE_SCHEDULE_ROWS_H_
#define KILN_CORE_SCHEDULE_ROWS_H_

#include <optional>
#include <vector>

#include "core/schedule/evaluator.h"

namespace kiln::core {

// A segment seen as `count` rows of `length` elements, each of which its reductions sum up.
struct Rows {
  Extent count;
  Extent length;

  // Empty unless `expr` reduces the last axes of its operand, by a built-in combiner.
  static std::optional<Rows> Of(const Fusion& fusion, const Expr& expr);

  Shape shape() const { return {count, length}; }
  friend bool operator==(const Rows&, const Rows&) = default;
};

// The segment's anchors in stages: each needs only the results of earlier stages.
std::vector<std::vector<const Expr*>> StagesOf(const Segment& segment);

// How many registers it takes to keep one column's values from one stage to the next.
int RegistersPerColumn(Evaluator& e, const Rows& rows);

}  // namespace kiln::core

#endif  // KILN_CORE_SCHEDULE_ROWS_H_
