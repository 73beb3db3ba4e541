#ifndef KILN_CORE_INTERP_BINDING_H_
#define KILN_CORE_INTERP_BINDING_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/interp/tensor_ops.h"
#include "core/ir/fusion.h"

namespace kiln::core {

// The values that a call with these arguments gives the function's symbols. Fails unless the
// arguments have the parameters' types and the function's assumptions hold.
absl::StatusOr<SymbolValues> BindSymbols(const Fusion& function,
                                         std::span<const Tensor* const> arguments);

// ", where m = 3, n = 4" for the symbols of `extents`, or nothing if they have none.
std::string WhereSymbolsAre(std::span<const Extent> extents, const SymbolValues& symbols);

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_BINDING_H_
