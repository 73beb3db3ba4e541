#include "client/cli/launches.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace kiln::cli {

std::vector<const v1::LaunchStep*> LaunchesOf(const v1::Plan& plan) {
  std::vector<const v1::LaunchStep*> launches;
  for (const v1::PlanBlock& block : plan.blocks()) {
    for (const v1::Step& step : block.steps()) {
      if (step.has_launch()) launches.push_back(&step.launch());
    }
  }
  return launches;
}

std::vector<std::string> CountOps(const v1::SegmentInfo& segment) {
  absl::flat_hash_map<std::string, int> counts;
  std::vector<std::string> ops;
  for (const std::string& op : segment.ops()) {
    if (++counts[op] == 1) ops.push_back(op);
  }
  for (std::string& op : ops) {
    if (const int count = counts[op]; count > 1) op = absl::StrCat(count, " ", op);
  }
  return ops;
}

}  // namespace kiln::cli
