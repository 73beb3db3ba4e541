// Which results the host may compute in place of a device.

#ifndef KILN_CORE_INTERP_EXACTNESS_H_
#define KILN_CORE_INTERP_EXACTNESS_H_

#include "core/ir/fusion.h"

namespace kiln::core {

// Whether the interpreter's result is a device's, bit for bit, NaNs apart.
bool IsExact(const Fusion& function, const Expr& expr);

// Whether it is a NaN, whose bits no `bitcast` on the host may rely on or promise.
bool HasUnspecifiedBits(Dtype dtype, Element element);

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_EXACTNESS_H_
