// Checks that an artifact is well formed: every position is in range and every kind is known. The
// rest of the runtime relies on that. What the kernels do is taken on trust.

#ifndef KILN_CLIENT_RUNTIME_VALIDATE_H_
#define KILN_CLIENT_RUNTIME_VALIDATE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "kiln/v1/artifact.pb.h"

namespace kiln::runtime {

absl::Status CheckVersion(const char* format, uint32_t version, uint32_t newest);

// Everything but the signatures and the plans. Kernel and target names are then safe in file names.
absl::Status ValidateOutline(const v1::Artifact& artifact);

// One signature and its plan on each target, once the outline has passed.
absl::Status ValidateEntryPoint(const v1::Artifact& artifact, int entry);

absl::Status ValidateArtifact(const v1::Artifact& artifact);

}  // namespace kiln::runtime

#endif  // KILN_CLIENT_RUNTIME_VALIDATE_H_
