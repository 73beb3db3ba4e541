#include <algorithm>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/inspect.h"
#include "client/cli/launches.h"
#include "client/cli/occupancy.h"

namespace kiln::cli {
namespace {

using Row = std::vector<std::string>;

Row DescribeLaunch(const v1::TargetCode& target, const v1::Plan& plan,
                   const v1::LaunchStep& launch) {
  const v1::Kernel& kernel = target.kernels(launch.kernel());
  const v1::KernelBinary& binary = kernel.binary();
  const v1::SegmentInfo& segment =
      launch.has_segment() ? plan.segments(launch.segment()) : v1::SegmentInfo::default_instance();
  const std::optional<double> occupancy = Occupancy(target.arch(), binary, launch);
  return {kernel.name(),
          absl::StrCat(BlockThreads(launch)),
          absl::StrCat(binary.registers()),
          absl::StrCat(binary.spill_bytes()),
          absl::StrCat(binary.stack_bytes()),
          absl::StrCat(int64_t{binary.shared_bytes()} + launch.dynamic_shared_bytes()),
          occupancy ? absl::StrFormat("%.0f%%", 100 * *occupancy) : "?",
          segment.read_bytes(),
          segment.written_bytes(),
          absl::StrJoin(CountOps(segment), ", ")};
}

// The first and the last column are flush left.
std::vector<std::string> AlignColumns(const std::vector<Row>& rows) {
  std::vector<int> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max<int>(widths[i], row[i].size());
  }
  widths.front() = -widths.front();
  widths.back() = 0;
  std::vector<std::string> lines;
  for (const Row& row : rows) {
    std::string& line = lines.emplace_back();
    for (size_t i = 0; i < row.size(); ++i)
      absl::StrAppendFormat(&line, "  %*s", widths[i], row[i]);
  }
  return lines;
}

}  // namespace

std::vector<std::string> KernelTable(const v1::TargetCode& target) {
  std::vector<Row> rows;
  absl::flat_hash_map<Row, int> counts;
  for (const v1::Plan& plan : target.plans()) {
    for (const v1::LaunchStep* launch : LaunchesOf(plan)) {
      Row row = DescribeLaunch(target, plan, *launch);
      if (++counts[row] == 1) rows.push_back(std::move(row));
    }
  }
  if (rows.empty()) return {};
  for (Row& row : rows) row.insert(std::next(row.begin()), absl::StrCat(counts[row]));
  rows.insert(rows.begin(), Row{"kernel", "launches", "threads", "registers", "spill B", "stack B",
                                "shared B", "occupancy", "reads B", "writes B", "ops"});
  return AlignColumns(rows);
}

}  // namespace kiln::cli
