// The abstract interpreter: constants, ranges and divisibility, found on the same frames that the
// concrete one runs on.

#ifndef KILN_CORE_INTERP_ABSTRACT_INTERPRETER_H_
#define KILN_CORE_INTERP_ABSTRACT_INTERPRETER_H_

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/interp/frame.h"
#include "core/ir/module.h"

namespace kiln::core {

// A value that no run can define may be missing.
using FunctionFacts = absl::flat_hash_map<ValueId, ValueFacts>;
using ModuleFacts = absl::flat_hash_map<const Fusion*, FunctionFacts>;

// Finds what holds of each value on every call of its function, whatever the arguments. The module
// must be valid, and have no `?`. If `body_frames` is null, the standard ones walk it.
//
// Its fuel is in proportion to the module's size. Running out is a ResourceExhausted error.
absl::StatusOr<ModuleFacts> AnalyzeModule(const Module& module, BodyFrames* body_frames = nullptr);

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_ABSTRACT_INTERPRETER_H_
