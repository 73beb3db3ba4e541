#include "core/passes/instruments.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kiln::core {
namespace {

// Such as "TypeChecked: a.kir:3:1: ...". Empty if all hold.
std::string DescribeBroken(const Module& module, PropertySet held) {
  Diagnostics findings;
  const PropertySet broken = Verify(module, kStructural | held, findings);
  if (broken.empty()) return "";
  std::vector<absl::string_view> names;
  for (const PropertyInfo& info : AllProperties()) {
    if (broken.Contains(info.property)) names.push_back(info.name);
  }
  for (const Diagnostic& finding : findings.Sorted()) {
    if (finding.severity != Severity::kError) continue;
    return absl::StrCat(absl::StrJoin(names, " and "), ": ", ToString(finding));
  }
  return absl::StrJoin(names, " and ");
}

}  // namespace

absl::Status VerificationInstrument::Before(const Pass& pass, const Module& module,
                                            PropertySet held) {
  const std::string broken = DescribeBroken(module, held);
  if (broken.empty()) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("before the pass ", pass.name, ", the IR already breaks ", broken));
}

absl::Status VerificationInstrument::After(const Pass& pass, const Module& module,
                                           PropertySet held) {
  const std::string broken = DescribeBroken(module, held);
  if (broken.empty()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the pass ", pass.name, " broke ", broken));
}

absl::Status PrintInstrument::Before(const Pass&, const Module&, PropertySet) {
  return absl::OkStatus();
}

absl::Status PrintInstrument::After(const Pass& pass, const Module& module, PropertySet) {
  write_(absl::StrCat("// After ", pass.name, "\n", Print(module, options_), "\n"));
  return absl::OkStatus();
}

absl::Status TimingInstrument::Before(const Pass&, const Module&, PropertySet) {
  start_ = std::chrono::steady_clock::now();
  return absl::OkStatus();
}

absl::Status TimingInstrument::After(const Pass& pass, const Module&, PropertySet) {
  timings_.push_back({std::string(pass.name), std::chrono::steady_clock::now() - start_});
  return absl::OkStatus();
}

}  // namespace kiln::core
