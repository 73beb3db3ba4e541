#include "core/schedule/scheduler.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "core/schedule/demand.h"

namespace kiln::core {
namespace {

// From the most special to the plain one, which claims whatever is left.
const Scheduler* const kSchedulers[] = {
    &kMatmulScheduler,       &kRowScheduler,       &kColumnScheduler,    &kScanScheduler,
    &kScatterScheduler,      &kTransposeScheduler, &kPointwiseScheduler, &kPlainScanScheduler,
    &kPlainScatterScheduler, &kPlainScheduler,
};

// 1 where `fact` holds. Elsewhere it is 0 if the fact is a lower bound, as those that ask for
// scratch are.
Extent AtMostOneWhere(const Fact& fact) {
  constexpr int64_t kBeyondAnyExtent = int64_t{1} << 62;
  return fact.comparison == Comparison::kGe ? FloorDiv(fact.left - fact.right, kBeyondAnyExtent) + 1
                                            : 1;
}

constexpr int kAlignedLength = 8;  // A vector of halves.

// The symbols that are the last axis of a matrix whose rows the segment tells apart, and of which
// nothing says whether they hold whole vectors.
std::set<Extent> UnknownAlignments(const Segment& segment) {
  const Fusion& fusion = segment.fusion;
  std::set<Extent> lengths;
  const auto consider = [&](ValueId value) {
    const Shape& shape = fusion.type(value).shape;
    if (shape.size() < 2 || !shape.back().symbol() ||
        fusion.axioms().Expose(shape.back()) != shape.back())
      return;
    const Interval range = fusion.axioms().Range(shape.back());
    if (range.high - range.low >= kAlignedLength) lengths.insert(shape.back());
  };
  for (const ExprId id : segment.exprs) {
    const Expr& expr = fusion[id];
    if (expr.op == Op::kMap) return {};
    if (Has(expr.op, kElementwise) || expr.op == Op::kStore || expr.operands.empty()) continue;
    for (const ValueId value : expr.operands) consider(value);
    if (!fusion.type(expr.operands.front()).is_scalar()) consider(expr.results.front());
  }
  return lengths;
}

// A statement that is read at several places gets code for each.
Verdict CheckCodeGrowth(const Evaluator& e) {
  constexpr int kAllowance = 8;
  int spare = kAllowance;
  for (const ExprId id : e.segment().exprs) {
    const Expr& expr = e.fusion()[id];
    if (Has(expr.op, kView)) continue;
    const bool loops = IsAnchor(e.fusion(), expr) || !expr.bodies.empty();
    if (loops && e.TimesLowered(expr) > 1) {
      return Verdict::Refuse("%s would be computed twice",
                             e.fusion().Describe(expr.results.front()));
    }
    spare += 2 - e.TimesLowered(expr);
  }
  return spare >= 0 ? Verdict::Accept()
                    : Verdict::Refuse("most statements would be computed three times or more");
}

}  // namespace

const Scheduler& InChargeOf(const Segment& segment) {
  for (const Scheduler* scheduler : kSchedulers) {
    if (scheduler->claims(segment)) return *scheduler;
  }
  KILN_UNREACHABLE();
}

void ScheduleWriter::Inspect(absl::FunctionRef<void(Evaluator&)> look) {
  Fusion scratch;
  KernelWriter code(scratch, scratch.body(), options_);
  Evaluator evaluator(segment_, code, /*is_probe=*/true);
  look(evaluator);
}

void ScheduleWriter::AddVariant(std::vector<Fact> conditions, absl::FunctionRef<void()> add) {
  const Axioms& axioms = segment_.fusion.axioms();
  std::erase_if(conditions, [&](const Fact& fact) { return axioms.Decide(fact) == true; });
  if (std::ranges::any_of(conditions,
                          [&](const Fact& fact) { return axioms.Decide(fact) == false; }))
    return;
  const size_t first = schedule_.kernels.size();
  const size_t first_scratch = schedule_.scratch_bytes.size();
  add();
  for (Extent& bytes : std::span(schedule_.scratch_bytes).subspan(first_scratch)) {
    for (const Fact& condition : conditions) bytes = bytes * AtMostOneWhere(condition);
  }
  for (Kernel& kernel : std::span(schedule_.kernels).subspan(first)) {
    kernel.launch.conditions.insert(kernel.launch.conditions.end(), conditions.begin(),
                                    conditions.end());
  }
}

void ScheduleWriter::AddKernel(absl::FunctionRef<void(Evaluator&)> write) {
  Kernel& kernel = schedule_.kernels.emplace_back();
  KernelWriter code(kernel.code, kernel.code.body(), options_);
  Evaluator evaluator(segment_, code, /*is_probe=*/false);
  write(evaluator);
  code.Finish();
  kernel.launch = std::move(code.launch());
  if (verdict_) verdict_ = code.verdict();
}

size_t ScheduleWriter::AddScratch(Extent bytes) {
  schedule_.scratch_bytes.push_back(std::move(bytes));
  return schedule_.scratch_bytes.size() - 1;
}

Verdict Schedulers::Probe(
    const Segment& segment,
    absl::FunctionRef<Verdict(Evaluator&, const std::vector<Write>&)> inspect) {
  // A container never takes an id back, so even what is rolled back leaves it larger.
  constexpr size_t kProbesPerContainer = 256;
  if (probe_count_++ % kProbesPerContainer == 0) scratch_ = std::make_unique<Fusion>();
  const StatementGuard guard(*scratch_);
  const BodyId body = scratch_->AddBody(BodyKind::kCfg);
  scratch_->AddBlock(body);
  KernelWriter code(*scratch_, body, options_);
  Evaluator evaluator(segment, code, /*is_probe=*/true);
  std::vector<Write> writes;
  if (Verdict verdict = InChargeOf(segment).probe(evaluator, writes); !verdict) return verdict;
  return code.verdict() ? inspect(evaluator, writes) : code.verdict();
}

Verdict Schedulers::CanFuse(const Segment& segment) {
  if (Verdict verdict = CheckDemand(segment, InChargeOf(segment).shares_anchors); !verdict)
    return verdict;
  return Probe(segment, [](Evaluator& e, const std::vector<Write>&) { return CheckCodeGrowth(e); });
}

Verdict Schedulers::Lower(const Segment& segment, bool find_overlays, Schedule& schedule) {
  const auto note_overlays = [&](Evaluator& e, const std::vector<Write>& writes) {
    schedule.overlays = FindOverlays(e, writes);
    return Verdict::Accept();
  };
  // One statement needs no probe's consent: a refusal only leaves it without overlays.
  if (find_overlays) std::ignore = Probe(segment, note_overlays);
  const Scheduler& scheduler = InChargeOf(segment);
  const auto lower = [&](const Segment& variant, std::vector<Fact> conditions) {
    ScheduleWriter writer(variant, options_, schedule);
    writer.AddVariant(std::move(conditions), [&] { scheduler.lower(writer); });
    schedule.summary = absl::StrCat(scheduler.name, ", ", schedule.summary);
    return writer.verdict();
  };
  const std::set<Extent> lengths =
      scheduler.uses_vectors ? UnknownAlignments(segment) : std::set<Extent>();
  if (lengths.empty()) return lower(segment, {});

  Fusion aligned = segment.fusion;
  Extent leftover = 0;
  for (const Extent& length : lengths) {
    aligned.AddAxiom({Mod(length, kAlignedLength), Comparison::kEq, 0});
    leftover = leftover + Mod(length, kAlignedLength);
  }
  // The axioms also narrow the ranges, which a scheduler may have gone by.
  const Segment variant = Segment::Of(aligned);
  const auto accept = [](Evaluator&, const std::vector<Write>&) { return Verdict::Accept(); };
  if (&InChargeOf(variant) != &scheduler || !Probe(variant, accept)) return lower(segment, {});
  const size_t first = schedule.kernels.size();
  if (Verdict verdict = lower(variant, {}); !verdict) return verdict;
  for (Kernel& kernel : std::span(schedule.kernels).subspan(first)) {
    kernel.launch.conditions.push_back({leftover, Comparison::kEq, 0});
  }
  Verdict verdict = lower(segment, {{leftover, Comparison::kNe, 0}});
  absl::StrAppend(&schedule.summary, "; with wider accesses where ", leftover.ToString(), " == 0");
  return verdict;
}

}  // namespace kiln::core
