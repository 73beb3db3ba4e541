#ifndef KILN_CORE_VERIFY_PROPERTIES_H_
#define KILN_CORE_VERIFY_PROPERTIES_H_

#include <cstdint>
#include <initializer_list>
#include <span>

#include "absl/strings/string_view.h"
#include "core/ir/module.h"

namespace kiln::core {

// Something that can be true of a module. Each has one verifier, listed in properties.cc.
enum class Property : uint8_t {
  // Structural: what makes a program valid. Every pass keeps these.
  kBodiesWellFormed,
  kSymbolsBound,
  kDefsDominateUses,
  kTypeChecked,
  kInOutUseValid,

  // What passes establish on the way to kernels.
  kShapesKnown,   // No extent is `?`.
  kNoCalls,       // No `call`.
  kNoNetworks,    // No ungraph.
  kNoMatrixOps,   // No `matrix.*` op.
  kFlatControl,   // No digraph, `if`, `for`, `while` or `region`: only blocks and CFGs.
  kFactsAttached  // Each value's metadata is what the abstract interpreter finds. It has no check.
};

class PropertySet {
 public:
  constexpr PropertySet(std::initializer_list<Property> properties = {}) {
    for (const Property property : properties) bits_ |= 1U << static_cast<int>(property);
  }

  constexpr bool Contains(Property property) const {
    return (bits_ >> static_cast<int>(property) & 1) != 0;
  }
  constexpr bool empty() const { return bits_ == 0; }
  friend constexpr PropertySet operator|(PropertySet a, PropertySet b) {
    a.bits_ |= b.bits_;
    return a;
  }
  friend constexpr PropertySet operator-(PropertySet a, PropertySet b) {
    a.bits_ &= ~b.bits_;
    return a;
  }

 private:
  uint32_t bits_ = 0;
};

inline constexpr PropertySet kStructural = {Property::kBodiesWellFormed, Property::kSymbolsBound,
                                            Property::kDefsDominateUses, Property::kTypeChecked,
                                            Property::kInOutUseValid};

// A verifier collects diagnostics and never throws. It copes with a module that breaks any other
// property, and says nothing about what another error caused.
struct PropertyInfo {
  Property property;
  absl::string_view name;  // "TypeChecked"
  void (*verify)(const Module&, Diagnostics&);
};

std::span<const PropertyInfo> AllProperties();

// Runs the verifiers of `properties`. Returns those that do not hold.
PropertySet Verify(const Module& module, PropertySet properties, Diagnostics& diagnostics);

// Infers the types of a module that was just parsed or decoded, and checks every structural
// property. Returns whether `diagnostics` is free of errors.
bool CheckProgram(Module& module, Diagnostics& diagnostics);

}  // namespace kiln::core

#endif  // KILN_CORE_VERIFY_PROPERTIES_H_
