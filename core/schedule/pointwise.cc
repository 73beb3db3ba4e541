// Segments with no anchor. Each thread takes one vector of neighbouring elements of every output,
// and a few more threads take the elements that fill no vector.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/schedule/scheduler.h"
#include "core/schedule/threads.h"

namespace kiln::core {
namespace {

// A small kernel that writes in place is one block. With a barrier between its loads and its
// stores, any thread can then read any element.
bool LoadsBeforeAnyStore(Evaluator& e, const Extent& count) {
  const auto is_in_place = [&](size_t output) { return DestinationOf(e, output).has_value(); };
  return count.constant() > 0 && count.offset() <= e.code().options().target.max_row_threads &&
         std::ranges::any_of(AllOutputs(e.segment()), is_in_place);
}

int PointwiseWidth(Evaluator& e, const Extent& count) {
  int width = VectorWidth(e, count);
  for (size_t output = 0; output < e.segment().outputs.size(); ++output) {
    const ValueId value = e.segment().outputs[output];
    // A vector must not run over the edge of a part.
    if (WrittenPart(e.fusion(), value) != value && !DomainOf(e, output).empty()) {
      width = Indexer::AlignmentOf(DomainOf(e, output).back(), width);
    }
  }
  if (count.constant() && count.offset() <= e.code().options().target.max_row_threads) {
    width = Indexer::AlignmentOf(count, width);
  }
  // A thread that has a whole small product loads each factor once.
  for (const ExprId id : e.segment().exprs) {
    const Expr& expr = e.fusion()[id];
    if (expr.op != Op::kMatmul) continue;
    const Shape& shape = e.ShapeOf(expr.result());
    const size_t rank = (e.ShapeOf(expr.operands[0]).size() > 1 ? 1 : 0) +
                        (e.ShapeOf(expr.operands[1]).size() > 1 ? 1 : 0);
    const int64_t matrix = Product(std::span(shape).last(rank)).offset();
    if (matrix > width && count.DivideExactly(matrix)) width = static_cast<int>(matrix);
  }
  return width;
}

std::vector<Write> PrepareVector(Evaluator& e, const Extent& first, int width,
                                 const Extent& count) {
  Site site;
  for (int lane = 0; lane < width; ++lane) site.push_back(e.At({first + lane}));
  return PrepareWrites(e, AllOutputs(e.segment()), site, {count});
}

bool ClaimsPointwise(const Segment& segment) { return segment.Anchors().empty(); }

Verdict ProbePointwise(Evaluator& e, std::vector<Write>& writes) {
  const Extent count = Product(DomainOf(e, 0));
  if (Verdict verdict = CheckOutputCounts(e, count); !verdict) return verdict;
  writes = PrepareVector(e, AnyIndex(e, count), 1, count);
  return LoadsBeforeAnyStore(e, count) ? Verdict::Accept() : CheckHazards(e, writes);
}

void LowerPointwise(ScheduleWriter& schedule) {
  schedule.AddKernel([&](Evaluator& e) {
    const Extent count = Product(DomainOf(e, 0));
    const int width = PointwiseWidth(e, count);
    schedule.Describe(absl::StrCat(Plural(width, "element"), " for each thread"));
    const Extent vectors = FloorDiv(count, width);
    if (LoadsBeforeAnyStore(e, count)) {
      const Extent thread = LaunchThreads(e, vectors, static_cast<int>(vectors.offset()));
      const std::vector<Write> writes = PrepareVector(e, thread * width, width, count);
      if (vectors != 1) e.code().Barrier();
      return Commit(e, writes);
    }

    const Extent rest = count - vectors * width;
    const Extent thread = LaunchThreads(e, vectors + rest, schedule.target().pointwise_threads);
    IfBelow(e, thread, vectors, [&](const Extent& vector) {
      Commit(e, PrepareVector(e, vector * width, width, count));
    });
    if (rest == 0) return;
    e.code().If(e.index().Within(thread, vectors, vectors + rest), [&] {
      const Extent element = e.index().Below(e.index().Emit(thread + vectors * (width - 1)), count);
      Commit(e, PrepareVector(e, element, 1, count));
      return Values();
    });
  });
}

}  // namespace

const Scheduler kPointwiseScheduler = {"pointwise", ClaimsPointwise, ProbePointwise,
                                       LowerPointwise};

}  // namespace kiln::core
