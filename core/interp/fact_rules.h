// What each statement and each condition implies about values.

#ifndef KILN_CORE_INTERP_FACT_RULES_H_
#define KILN_CORE_INTERP_FACT_RULES_H_

#include "absl/functional/function_ref.h"
#include "core/interp/fact_domain.h"

namespace kiln::core {

using FactLookup = absl::FunctionRef<ValueFacts(ValueId)>;

ValueFacts LiteralFacts(const Literal& literal, Dtype dtype);

// For a statement with one result and no body, other than a call.
//
// A device that meets an index out of range reads 0 and goes on. The facts allow for that, so that
// a run which has failed still touches no memory that it should not.
ValueFacts InferFacts(const FactDomain& domain, const Expr& expr, FactLookup facts_of);

// What is known of `value` where `condition` is `outcome`. For tensors, element by element.
ValueFacts FactsWhere(const FactDomain& domain, ValueId value, ValueId condition, bool outcome,
                      FactLookup facts_of);

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_FACT_RULES_H_
