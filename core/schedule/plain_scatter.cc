// The fallback for a scatter. Windows can only meet along the indexed axes, so a thread takes one
// position on the other axes, and applies every update there in order.

#include <algorithm>

#include "core/ir/indexing.h"
#include "core/schedule/checked_access.h"
#include "core/schedule/combiner.h"
#include "core/schedule/scheduler.h"
#include "core/schedule/threads.h"

namespace kiln::core {
namespace {

class UpdateWalker {
 public:
  explicit UpdateWalker(Evaluator& evaluator)
      : e_(evaluator),
        scatter_(*e_.segment().Anchors().front()),
        serial_(e_.ShapeOf(scatter_.operands[2])),
        parallel_(serial_.size(), 1) {
    const WindowedAccess access = WindowedAccess::Of(e_.fusion(), scatter_);
    for (size_t axis = 0; axis < access.window_axes.size(); ++axis) {
      if (std::ranges::count(access.indexed_axes, axis) != 0) continue;
      std::swap(serial_[*access.window_axes[axis]], parallel_[*access.window_axes[axis]]);
    }
  }

  Extent thread_count() const { return Product(parallel_); }
  Extent step_count() const { return Product(serial_); }

  Write Prepare(const Extent& thread, const Extent& step) {
    Coordinates at = e_.index().Delinearize(thread, parallel_);
    const Coordinates along = e_.index().Delinearize(step, serial_);
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] + along[axis];
    const PointId source = e_.At(at);
    const Point& target = e_[TablePoints(e_, scatter_, {source}).front()];

    Write write{
        .output = 0,
        .memory = OutputMemory(e_, 0),
        .places = {{Indexer::Linearize(target.at, e_.ShapeOf(scatter_.result())), target.valid}},
        .values = {e_.Evaluate(scatter_.operands[2], source)},
        .is_exclusive = false};
    Combiner combiner(e_, scatter_);
    const auto combine = [&] {
      const Values old = combiner.Convert(LoadElements(e_.index(), write.memory, write.places));
      return combiner.Finish(combiner.Combine(old, combiner.Convert(write.values)));
    };
    write.values = e_.code().If(target.valid, combine, write.values);
    return write;
  }

 private:
  Evaluator& e_;
  const Expr& scatter_;
  Shape serial_;  // The slab's shape, with 1 for each axis that is in the other.
  Shape parallel_;
};

bool ClaimsScatter(const Segment& segment) {
  return std::ranges::any_of(segment.Anchors(),
                             [](const Expr* anchor) { return Has(anchor->op, kInPlace); });
}

Verdict ProbePlainScatter(Evaluator& e, std::vector<Write>& writes) {
  if (Verdict verdict = CheckOneAnchor(e.segment()); !verdict) return verdict;
  if (e.segment().outputs.size() != 1)
    return Verdict::Refuse("a scatter's kernel writes nothing else");
  UpdateWalker walker(e);
  const Extent thread = AnyIndex(e, walker.thread_count());
  writes = {walker.Prepare(thread, AnyIndex(e, walker.step_count()))};
  return CheckHazards(e, writes);
}

void LowerPlainScatter(ScheduleWriter& schedule) {
  schedule.Describe("updates in order");
  schedule.AddKernel([&](Evaluator& e) {
    UpdateWalker walker(e);
    const Extent number =
        LaunchThreads(e, walker.thread_count(), schedule.target().pointwise_threads);
    IfBelow(e, number, walker.thread_count(), [&](const Extent& thread) {
      e.index().Loop(0, walker.step_count(), 1, {}, [&](const Extent& step, const Values&) {
        const Write write = walker.Prepare(thread, step);
        Commit(e, {&write, 1});
        return Values();
      });
    });
  });
}

}  // namespace

const Scheduler kPlainScatterScheduler = {"plain scatter", ClaimsScatter, ProbePlainScatter,
                                          LowerPlainScatter};

}  // namespace kiln::core
