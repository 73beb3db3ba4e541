// How shapes travel between values. `infer-shapes` sends extents this way, and `lower-matrix` rows
// and columns.

#ifndef KILN_CORE_PASSES_SHAPE_LINKS_H_
#define KILN_CORE_PASSES_SHAPE_LINKS_H_

#include <cstddef>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "core/ir/fusion.h"

namespace kiln::core {

inline bool PreservesShape(Op op) { return Has(op, kElementwise); }

// The positions of the operands that give a shape-preserving statement its shape: all but those of
// rank 0 and the condition of a `select`.
std::vector<size_t> ShapedOperands(const Fusion& function, const Expr& expr);

// Links each shaped operand of a shape-preserving statement to the result, and each tensor that
// control flow hands on to the argument or result that receives it.
class ShapeLinks {
 public:
  struct Link {
    Use use;
    ValueId from;
    ValueId to;
  };
  enum class Direction : uint8_t { kForward, kBothWays };

  explicit ShapeLinks(const Fusion& function);

  // In text order.
  const std::vector<Link>& links() const { return links_; }
  bool LeadTo(ValueId value) const;

  // Offers what is known of `start` along the links, to a fixpoint. `take` returns whether `to`
  // learned anything from `from`. The receivers of one operand always get the same offers.
  void Spread(ValueId start, Direction direction,
              absl::FunctionRef<bool(ValueId from, ValueId to)> take) const;

 private:
  struct Neighbors {
    Values ahead;
    Values behind;
  };

  std::vector<Link> links_;
  absl::flat_hash_map<ValueId, Neighbors> neighbors_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_SHAPE_LINKS_H_
