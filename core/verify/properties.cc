#include "core/verify/properties.h"

#include "core/ir/typing.h"
#include "core/verify/verifiers.h"

namespace kiln::core {

std::span<const PropertyInfo> AllProperties() {
  static constexpr PropertyInfo kProperties[] = {
      {Property::kBodiesWellFormed, "BodiesWellFormed", VerifyBodiesWellFormed},
      {Property::kSymbolsBound, "SymbolsBound", VerifySymbolsBound},
      {Property::kDefsDominateUses, "DefsDominateUses", VerifyDefsDominateUses},
      {Property::kTypeChecked, "TypeChecked", VerifyTypeChecked},
      {Property::kInOutUseValid, "InOutUseValid", VerifyInOutUseValid},
      {Property::kShapesKnown, "ShapesKnown", VerifyShapesKnown},
      {Property::kNoCalls, "NoCalls", VerifyNoCalls},
      {Property::kNoNetworks, "NoNetworks", VerifyNoNetworks},
      {Property::kNoMatrixOps, "NoMatrixOps", VerifyNoMatrixOps},
      {Property::kFlatControl, "FlatControl", VerifyFlatControl},
      {Property::kFactsAttached, "FactsAttached", [](const Module&, Diagnostics&) {}},
  };
  return kProperties;
}

PropertySet Verify(const Module& module, PropertySet properties, Diagnostics& diagnostics) {
  PropertySet broken;
  for (const PropertyInfo& info : AllProperties()) {
    if (!properties.Contains(info.property)) continue;
    const size_t errors = diagnostics.error_count();
    info.verify(module, diagnostics);
    if (diagnostics.error_count() != errors) broken = broken | PropertySet{info.property};
  }
  return broken;
}

bool CheckProgram(Module& module, Diagnostics& diagnostics) {
  InferTypes(module, diagnostics);  // Which reports all that TypeChecked would.
  Verify(module, kStructural - PropertySet{Property::kTypeChecked}, diagnostics);
  return !diagnostics.has_errors();
}

}  // namespace kiln::core
