// `.kiln` files. artifact.proto describes the format.

#ifndef KILN_ARTIFACT_H_
#define KILN_ARTIFACT_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kiln/v1/artifact.pb.h"

namespace kiln {

// The contents of a file. Both directions refuse an artifact that is not well formed.
absl::StatusOr<std::string> EncodeArtifact(const v1::Artifact& artifact);
absl::StatusOr<v1::Artifact> DecodeArtifact(std::string_view file);

// A file is replaced in one step, and stays as it was on failure.
absl::Status WriteArtifact(const std::string& path, const v1::Artifact& artifact);
absl::StatusOr<v1::Artifact> ReadArtifact(const std::string& path);

}  // namespace kiln

#endif  // KILN_ARTIFACT_H_
