#ifndef KILN_CORE_PASSES_REWRITES_DEAD_CODE_H_
#define KILN_CORE_PASSES_REWRITES_DEAD_CODE_H_

#include "absl/container/flat_hash_set.h"
#include "core/ir/module.h"

namespace kiln::core {

// Removes unreachable blocks, and the statements, arguments, carried values and results that
// nothing needs, SSI or not.
//
//   %a, %b = for(0, 8, 1, %x, %y) ...; return %a    ->    %a = for(0, 8, 1, %x) ...; return %a
//
// A run that would fail still does. A statement that can fail on its data stays, and one that needs
// something of the extents leaves a `require` behind.
class DeadCodeRemover {
 public:
  explicit DeadCodeRemover(const Module& module)
      : module_(module),
        entry_points_(module.entry_points().begin(), module.entry_points().end()) {}

  // Returns whether anything changed. A call can go only if its callee was given earlier.
  bool Run(Fusion& function);

 private:
  bool HasEffect(const Fusion& function, const Expr& expr) const;

  const Module& module_;
  absl::flat_hash_set<absl::string_view> entry_points_;
  absl::flat_hash_set<const Fusion*> without_effects_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_REWRITES_DEAD_CODE_H_
