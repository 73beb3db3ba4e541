// The two ways in which `kiln inspect` shows a valid artifact.

#ifndef KILN_CLIENT_CLI_INSPECT_H_
#define KILN_CLIENT_CLI_INSPECT_H_

#include <string>

#include "absl/status/statusor.h"
#include "kiln/v1/artifact.pb.h"

namespace kiln::cli {

std::string ArtifactAsText(const v1::Artifact& artifact);
absl::StatusOr<std::string> ArtifactAsJson(const v1::Artifact& artifact);

}  // namespace kiln::cli

#endif  // KILN_CLIENT_CLI_INSPECT_H_
