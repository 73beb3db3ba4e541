// The lattice of the abstract interpreter.

#ifndef KILN_CORE_INTERP_FACT_DOMAIN_H_
#define KILN_CORE_INTERP_FACT_DOMAIN_H_

#include <optional>
#include <set>
#include <string>

#include "core/ir/fusion.h"

namespace kiln::core {

// Reasons about ValueFacts, given what one function may assume of its symbols. No range that it
// takes or gives is empty.
class FactDomain {
 public:
  explicit FactDomain(const Fusion& function);

  const Fusion& function() const { return function_; }

  Interval Range(const Extent& extent) const;
  ValueFacts OfExtent(const Extent& extent) const;  // An i64 that equals it.
  ValueFacts OfIndex(const Extent& length) const;   // An i64 from 0 up to, but not including, it.
  ValueFacts OfParameter(ValueId parameter) const;

  // Lets each part of `facts` sharpen the others.
  ValueFacts Tighten(ValueFacts facts) const;
  // What is left of facts about an integer, once that has wrapped around into `dtype`.
  ValueFacts Wrap(ValueFacts facts, Dtype dtype) const;

  ValueFacts Join(const ValueFacts& a, const ValueFacts& b) const;
  // Says no more than `next`, which says no more than `last`. Repeating it soon changes nothing.
  ValueFacts Widen(const ValueFacts& last, ValueFacts next, Dtype dtype) const;

  // For integers. Whether `a comparison b` always holds, never does, or (empty) may.
  std::optional<bool> Decide(const ValueFacts& a, Comparison comparison, const ValueFacts& b) const;
  // What is known of `a` where `a comparison b` holds.
  ValueFacts Assume(ValueFacts a, Comparison comparison, const ValueFacts& b) const;

 private:
  bool Proves(const Extent& left, Comparison comparison, const Extent& right) const;
  bool IsBelow(const ValueFacts& facts, const Extent& bound) const;
  bool IsLess(const ValueFacts& a, const ValueFacts& b, bool or_equal) const;

  const Fusion& function_;
  std::set<std::string> extent_parameters_;  // The i64 parameters that are also symbols.
  std::set<std::string> stored_symbols_;     // Those that memory bounds.
};

// The extent, constant or not, that the element equals.
std::optional<Extent> ExactExtent(const ValueFacts& facts);
// An extent with symbols that the element is below.
std::optional<Extent> SymbolicBound(const ValueFacts& facts);

// The largest power of two that divides `multiple`. 0 for 0.
inline uint64_t PowerOfTwoIn(uint64_t multiple) { return multiple & (0 - multiple); }

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_FACT_DOMAIN_H_
