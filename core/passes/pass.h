#ifndef KILN_CORE_PASSES_PASS_H_
#define KILN_CORE_PASSES_PASS_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "core/ir/module.h"
#include "core/verify/properties.h"

namespace kiln::core {

struct PassContext {
  Diagnostics& diagnostics;
  bool remarks = false;
  bool fast_math = false;
};

struct Pass {
  absl::string_view name;     // As in `kiln-opt --passes=`.
  absl::string_view summary;  // One line for `kiln-opt --list-passes`.
  PropertySet required = {};
  PropertySet produced = {};
  PropertySet invalidated = {};

  // Returns whether anything changed. A mistake in the program is an error diagnostic, which ends
  // the pipeline; a status other than OK is a fault in Kiln.
  absl::StatusOr<bool> (*run)(Module& module, PassContext& context) = nullptr;
};

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_PASS_H_
