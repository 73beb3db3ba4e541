#include "core/passes/pipeline.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "core/passes/passes.h"

namespace kiln::core {
namespace {

std::string ProducerHint(Property property) {
  for (const Pass* pass : AllPasses()) {
    if (pass->produced.Contains(property)) return absl::StrCat("; run ", pass->name, " first");
  }
  return "";
}

}  // namespace

absl::Status PassPipeline::Run(Module& module, PassContext& context) {
  const std::vector<const Pass*> passes = std::exchange(pending_, {});
  if (const PropertySet unchecked = kStructural - held_; !unchecked.empty()) {
    held_ = held_ | (unchecked - Verify(module, unchecked, context.diagnostics));
  }
  for (const Pass* pass : passes) {
    if (context.diagnostics.has_errors()) break;
    if (absl::Status status = RunOne(*pass, module, context); !status.ok()) return status;
  }
  return absl::OkStatus();
}

// What no pass has produced may hold all the same: most programs have no calls to inline.
absl::Status PassPipeline::Establish(const Pass& pass, const Module& module) {
  const PropertySet open = pass.required - held_;
  for (const PropertyInfo& info : AllProperties()) {
    if (!open.Contains(info.property)) continue;
    Diagnostics findings;
    const bool has_check = info.property != Property::kFactsAttached;
    if (has_check && Verify(module, {info.property}, findings).empty()) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "the pass ", pass.name, " requires ", info.name, ", which does not hold",
        findings.has_errors() ? absl::StrCat(" (", ToString(findings.Sorted().front()), ")") : "",
        ProducerHint(info.property)));
  }
  held_ = held_ | open;
  return absl::OkStatus();
}

absl::Status PassPipeline::RunOne(const Pass& pass, Module& module, PassContext& context) {
  if (absl::Status status = Establish(pass, module); !status.ok()) return status;
  for (const auto& instrument : instruments_) {
    if (absl::Status status = instrument->Before(pass, module, held_); !status.ok()) return status;
  }
  const absl::StatusOr<bool> changed = pass.run(module, context);
  if (!changed.ok()) {
    return {changed.status().code(),
            absl::StrCat("the pass ", pass.name, " failed: ", changed.status().message())};
  }
  if (context.diagnostics.has_errors()) return absl::OkStatus();
  if (*changed) held_ = held_ - (pass.invalidated - kStructural);
  held_ = held_ | pass.produced;
  for (const auto& instrument : instruments_ | std::views::reverse) {
    if (absl::Status status = instrument->After(pass, module, held_); !status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace kiln::core
