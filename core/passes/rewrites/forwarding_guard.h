#ifndef KILN_CORE_PASSES_REWRITES_FORWARDING_GUARD_H_
#define KILN_CORE_PASSES_REWRITES_FORWARDING_GUARD_H_

#include <optional>

#include "core/ir/buffers.h"

namespace kiln::core {

// Empty if nothing in the module writes in place.
std::optional<Buffers> BuffersIfWritten(const Module& module);

// The one predicate that guards every rewrite which puts one value in another's place. It stays
// right while statements move or go, and about new values that take no part in writing in place.
class ForwardingGuard {
 public:
  explicit ForwardingGuard(const Module& module) : buffers_(BuffersIfWritten(module)) {}

  // An SSI value holds what its own path implies, and a written one is a buffer of its own.
  bool MayForward(const Fusion& fusion, ValueId value) const {
    return !fusion.type(value).ssi && !(buffers_ && buffers_->IsWritten(value));
  }

 private:
  std::optional<Buffers> buffers_;
};

// Whether `block` takes, or its terminator hands a value to, an SSI value that is used.
bool HasLiveSsi(const Fusion& fusion, BlockId block);
bool IsLiveSsi(const Fusion& fusion, ValueId value);

// A caller may read what a callee returns for an `out` parameter, and a function may return what a
// loop made of one, although no path need have written it. Once the call or the loop is gone, such
// a read shows. This turns those parameters into `inout`, which they were in effect.
void RelaxOutParameters(Module& module);

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_REWRITES_FORWARDING_GUARD_H_
