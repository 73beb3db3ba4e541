#ifndef KILN_CORE_INTERP_INTEGER_RULES_H_
#define KILN_CORE_INTERP_INTEGER_RULES_H_

#include "core/interp/fact_domain.h"

namespace kiln::core {

// What is known of the result of arithmetic on integers or bools of this dtype. A unary op takes
// its operand twice.
ValueFacts InferArithmetic(const FactDomain& domain, Op op, Dtype dtype, const ValueFacts& a,
                           const ValueFacts& b);

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_INTEGER_RULES_H_
