// The verifier of each property. Others reach them through properties.h.

#ifndef KILN_CORE_VERIFY_VERIFIERS_H_
#define KILN_CORE_VERIFY_VERIFIERS_H_

#include "core/ir/module.h"

namespace kiln::core {

// Each body has the blocks, terminators and statements that its kind and its owner allow.
void VerifyBodiesWellFormed(const Module& module, Diagnostics& diagnostics);
// A call gives every symbol a value.
void VerifySymbolsBound(const Module& module, Diagnostics& diagnostics);
// Each operand is in sight, and is defined on every path to its use.
void VerifyDefsDominateUses(const Module& module, Diagnostics& diagnostics);
// Each statement has the types that its rule gives.
void VerifyTypeChecked(const Module& module, Diagnostics& diagnostics);
// The InOut-use discipline of docs/language.md.
void VerifyInOutUseValid(const Module& module, Diagnostics& diagnostics);

void VerifyShapesKnown(const Module& module, Diagnostics& diagnostics);
void VerifyNoCalls(const Module& module, Diagnostics& diagnostics);
void VerifyNoNetworks(const Module& module, Diagnostics& diagnostics);
void VerifyNoMatrixOps(const Module& module, Diagnostics& diagnostics);
void VerifyFlatControl(const Module& module, Diagnostics& diagnostics);

}  // namespace kiln::core

#endif  // KILN_CORE_VERIFY_VERIFIERS_H_
