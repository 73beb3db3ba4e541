// What the views of `kiln inspect` all need to know of a valid plan's launches.

#ifndef KILN_CLIENT_CLI_LAUNCHES_H_
#define KILN_CLIENT_CLI_LAUNCHES_H_

#include <string>
#include <vector>

#include "kiln/v1/artifact.pb.h"

namespace kiln::cli {

std::vector<const v1::LaunchStep*> LaunchesOf(const v1::Plan& plan);

// Each op once, in the order of their first use: "matmul", "2 add".
std::vector<std::string> CountOps(const v1::SegmentInfo& segment);

}  // namespace kiln::cli

#endif  // KILN_CLIENT_CLI_LAUNCHES_H_
