#include "core/fusion/fuse.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/fusion/outline.h"
#include "core/fusion/placement.h"
#include "core/fusion/prepare.h"
#include "core/fusion/segmenter.h"
#include "core/ir/walk.h"

namespace kiln::core {
namespace {

void ReportRefusal(const Fusion& outlined, const Verdict& refusal, Diagnostics& diagnostics) {
  for (const ExprId id : outlined.Exprs(outlined.entry())) {
    if (outlined[id].bodies.empty()) continue;
    diagnostics.Error(Code::kUnsupportedInKernel, outlined[id].location, refusal.reason());
    return;
  }
  diagnostics.Error(Code::kLimitExceeded, outlined.signature().location, refusal.reason());
}

std::string Summary(const Segment& segment, const Schedule& schedule) {
  const auto name = [&](std::string* text, ValueId value) {
    *text += segment.fusion.Describe(value);
  };
  return absl::StrFormat("%s for %s, from %s: %s", Plural(schedule.kernels.size(), "kernel"),
                         absl::StrJoin(segment.outputs, ", ", name),
                         Plural(segment.exprs.size(), "statement"), schedule.summary);
}

}  // namespace

std::optional<HostProgram> Fuse(Fusion entry, const CodegenOptions& options, bool remarks,
                                Diagnostics& diagnostics) {
  HostProgram program{Module(entry.container())};
  Fusion& function = program.module.Add(std::move(entry));
  program.sequence = &function;

  program.obligations = TakeObligations(function);
  ReplaceDims(function);
  SplitWideConcats(function);
  {
    const Buffers buffers(program.module);
    program.on_host = PlaceScalars(function, buffers);
    CopySelfReads(function, buffers);
  }

  const Buffers buffers(program.module);
  const Tasks tasks(function, buffers, program.on_host);
  const std::vector<BlockId> order = ReversePostOrder(function, function.body());
  const size_t errors_before = diagnostics.error_count();
  Schedulers schedulers(options);
  std::vector<BlockContents> blocks;
  for (const BlockId block : order) {
    BlockContents& contents = blocks.emplace_back(BlockContents{block});
    for (const TaskGroup& group :
         SegmentBlock(tasks, block, schedulers, remarks ? &diagnostics : nullptr)) {
      if (group.front()->on_host) {
        contents.statements.emplace_back(group.front()->expr);
        continue;
      }
      const Segment segment = tasks.SegmentOf(group);
      const Fusion& outlined = program.module.Add(
          Outline(segment, absl::StrCat(function.name(), ".", program.schedules.size())));
      contents.statements.emplace_back(CallOf(segment, outlined));

      // Only a branch can bring an output and an input into one web of buffers.
      Schedule& schedule = program.schedules[&outlined];
      if (const Verdict verdict =
              schedulers.Lower(Segment::Of(outlined), /*find_overlays=*/order.size() > 1, schedule);
          !verdict) {
        ReportRefusal(outlined, verdict, diagnostics);
      } else if (remarks) {
        diagnostics.Remark(Code::kKernel, outlined.signature().location,
                           Summary(segment, schedule));
      }
    }
  }
  if (diagnostics.error_count() != errors_before) return std::nullopt;
  ReplaceWithCalls(function, std::move(blocks));
  return program;
}

}  // namespace kiln::core
