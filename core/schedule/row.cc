// Segments whose reductions all run along the last axes of one space of rows. A group of threads
// takes each row and combines its shares with shuffles. A row that fits stays in registers from one
// reduction to the next; a longer one, or one of unknown length, is read again in a loop for each.

#include <algorithm>
#include <bit>
#include <deque>

#include "absl/strings/str_format.h"
#include "core/schedule/block_reduction.h"
#include "core/schedule/rows.h"
#include "core/schedule/scheduler.h"
#include "core/schedule/threads.h"

namespace kiln::core {
namespace {

// Few elements for each thread keep the code short, which is what the assembler's time goes by.
constexpr int kPreferredElements = 8;
constexpr int kMostElements = 32;
constexpr int kLoopThreads = 256;

Rows RowsOf(const Segment& segment) {
  for (const Expr* anchor : segment.Anchors()) {
    if (std::optional<Rows> rows = Rows::Of(segment.fusion, *anchor)) return *std::move(rows);
  }
  KILN_UNREACHABLE();
}

// The outputs with an element for each column, and those with one for each row.
std::pair<std::vector<size_t>, std::vector<size_t>> SplitOutputs(Evaluator& e, const Rows& rows) {
  std::pair<std::vector<size_t>, std::vector<size_t>> split;
  for (const size_t output : AllOutputs(e.segment())) {
    (Product(DomainOf(e, output)) == Product(rows.shape()) ? split.first : split.second)
        .push_back(output);
  }
  return split;
}

struct RowLayout {
  int threads;  // For each row.
  int width;    // Of a vector.
  int vectors;  // For each thread, in all or in each trip.
  bool loops;
};

RowLayout ChooseLayout(Evaluator& e, const Rows& rows, const Target& target) {
  const int widest = VectorWidth(e, Product(rows.shape()));
  const int width = Indexer::AlignmentOf(rows.length, widest);
  const absl::int128 longest = e.index().Range(rows.length).high;
  if (longest <= target.max_row_threads * kMostElements) {
    const int vectors = std::max(static_cast<int>(longest) / width, 1);
    const int wanted = (vectors * width + kPreferredElements - 1) / kPreferredElements;
    int threads = wanted <= kWarpSize
                      ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(wanted)))
                      : (wanted + kWarpSize - 1) / kWarpSize * kWarpSize;
    threads = std::min(threads, target.max_row_threads);
    const int each = (vectors + threads - 1) / threads;
    if (each * width * RegistersPerColumn(e, rows) <= target.row_registers)
      return {threads, width, each, false};
  }
  // One row starts aligned, however long it is.
  const int looped_width = rows.count == 1 ? widest : width;
  const int threads =
      rows.count == 1 || rows.length.constant() ? target.max_row_threads : kLoopThreads;
  return {threads, looped_width, std::max(std::min(widest, 4) / looped_width, 1), true};
}

class RowKernel {
 public:
  RowKernel(Evaluator& evaluator, Rows rows, const RowLayout& layout)
      : e_(evaluator), index_(evaluator.index()), rows_(std::move(rows)), layout_(layout) {}

  void Write(int block_threads) {
    const Extent thread = LaunchThreads(e_, rows_.count * layout_.threads, block_threads);
    column_thread_ = index_.Remainder(thread, layout_.threads);
    IfBelow(e_, index_.Quotient(thread, layout_.threads), rows_.count, [&](const Extent& row) {
      row_ = row;
      for (const std::vector<const Expr*>& stage : StagesOf(e_.segment())) Reduce(stage);
      WriteOutputs();
    });
  }

 private:
  using Visit = absl::FunctionRef<Values(const Site&, const Values&)>;

  // The thread's vectors from the one at `first` on, as points of the rows' shape.
  Site Vectors(const Extent& first, int count) {
    const Extent total = FloorDiv(rows_.length, layout_.width);
    Site site;
    for (int i = 0; i < count; ++i) {
      Extent vector = first + i * layout_.threads;
      const ValueId valid = index_.Less(vector, total);
      if (valid != e_.code().True()) vector = index_.Below(index_.Emit(vector), total);
      for (int lane = 0; lane < layout_.width; ++lane)
        site.push_back(e_.At({row_, vector * layout_.width + lane}, valid));
    }
    return site;
  }

  // Threads `carried` through all of the thread's columns.
  Values ForColumns(Values carried, Visit visit) {
    if (!layout_.loops) return visit(Vectors(column_thread_, layout_.vectors), carried);
    const Extent total = FloorDiv(rows_.length, layout_.width);
    carried = index_.Loop(column_thread_, total, layout_.threads * layout_.vectors, carried,
                          [&](const Extent& first, const Values& now) {
                            return visit(Vectors(first, layout_.vectors), now);
                          });
    if (total * layout_.width == rows_.length) return carried;
    const Extent column = total * layout_.width + column_thread_;
    const auto visit_rest = [&] {
      return visit({e_.At({row_, index_.Below(index_.Emit(column), rows_.length)})}, carried);
    };
    return e_.code().If(index_.Less(column, rows_.length), visit_rest, carried);
  }

  void Reduce(const std::vector<const Expr*>& stage) {
    const bool in_f64 =
        layout_.loops &&
        NeedsF64Sum(index_, FloorDiv(rows_.length, layout_.threads * layout_.width));
    std::deque<Combiner> combiners;
    std::deque<Combiner> running;
    Values carried;
    for (const Expr* reduction : stage) {
      combiners.emplace_back(e_, *reduction);
      const Values initial = running.emplace_back(e_, *reduction, in_f64).Initial();
      carried.insert(carried.end(), initial.begin(), initial.end());
    }
    const auto state_of = [&](size_t i, const ValueId*& next) {
      const size_t size = running[i].Initial().size();
      return Values(std::exchange(next, next + size), next + size);
    };

    carried = ForColumns(carried, [&](const Site& site, const Values& before) {
      Shape columns;
      for (const PointId point : site) columns.push_back(e_[point].at.back());
      Values after;
      const ValueId* next = before.data();
      for (size_t i = 0; i < stage.size(); ++i) {
        const Values share = combiners[i].Fold(
            e_.Reshape(site, rows_.shape(), e_.ShapeOf(stage[i]->operands[0])), columns);
        const Values state = running[i].Combine(state_of(i, next), running[i].Convert(share));
        after.insert(after.end(), state.begin(), state.end());
      }
      return after;
    });

    std::vector<Partial> partials;
    const ValueId* next = carried.data();
    for (size_t i = 0; i < stage.size(); ++i)
      partials.push_back({&combiners[i], combiners[i].Convert(state_of(i, next))});
    ReduceAcross(e_, layout_.threads, partials);
    for (size_t i = 0; i < stage.size(); ++i) {
      const ValueId total = combiners[i].Finish(partials[i].state).front();
      e_.Provide(stage[i]->result(),
                 [total](const Site& site) { return Values(site.size(), total); });
    }
  }

  void WriteOutputs() {
    const auto [by_column, by_row] = SplitOutputs(e_, rows_);
    if (!by_row.empty()) {
      e_.code().If(index_.Less(column_thread_, 1), [&, &outputs = by_row] {
        Commit(e_, PrepareWrites(e_, outputs, {e_.At({row_})}, {rows_.count}));
        return Values();
      });
    }
    if (by_column.empty()) return;
    ForColumns({}, [&, &outputs = by_column](const Site& site, const Values&) {
      for (const auto* first = site.begin(); first != site.end();) {
        const auto* last = std::min(first + layout_.width, site.end());
        Commit(e_,
               PrepareWrites(e_, outputs, Site(std::exchange(first, last), last), rows_.shape()));
      }
      return Values();
    });
  }

  Evaluator& e_;
  Indexer& index_;
  const Rows rows_;
  const RowLayout layout_;
  Extent row_;
  Extent column_thread_;  // The thread's number among its row's.
};

bool ClaimsRows(const Segment& segment) {
  return std::ranges::any_of(segment.Anchors(), [&](const Expr* anchor) {
    return Rows::Of(segment.fusion, *anchor).has_value();
  });
}

Verdict ProbeRows(Evaluator& e, std::vector<Write>& writes) {
  const Fusion& fusion = e.fusion();
  const Rows rows = RowsOf(e.segment());
  const Extent row = AnyIndex(e, rows.count);
  const Site site = {e.At({row, AnyIndex(e, rows.length)})};
  for (const Expr* anchor : e.segment().Anchors()) {
    if (Rows::Of(fusion, *anchor) != rows) {
      return Verdict::Refuse("%s is no reduction of rows like %s",
                             fusion.Describe(anchor->results.front()), ToString(rows.shape()));
    }
    const ValueId operand = anchor->operands[0];
    e.Evaluate(operand, e.Reshape(site, rows.shape(), e.ShapeOf(operand)));
    ProvideAt(e, anchor->result(), row,
              e.code().Effect(Op::kThreadId, {}, e.DtypeOf(anchor->result()), 1).front());
  }

  const auto [by_column, by_row] = SplitOutputs(e, rows);
  for (const size_t output : by_row) {
    if (Product(DomainOf(e, output)) == rows.count) continue;
    return Verdict::Refuse("%s has an element neither for each row of %s nor for each column",
                           fusion.Describe(e.segment().outputs[output]), ToString(rows.shape()));
  }
  writes = PrepareWrites(e, by_column, site, rows.shape());
  for (Write& write : PrepareWrites(e, by_row, {e.At({row})}, {rows.count})) {
    write.is_exclusive = false;  // All of the row's threads may read that element.
    writes.push_back(std::move(write));
  }
  return CheckHazards(e, writes);
}

void LowerRows(ScheduleWriter& schedule) {
  schedule.AddKernel([&](Evaluator& e) {
    const Rows rows = RowsOf(e.segment());
    const RowLayout layout = ChooseLayout(e, rows, schedule.target());
    schedule.Describe(absl::StrFormat("%s for each row, %s", Plural(layout.threads, "thread"),
                                      layout.loops ? "in a loop" : "in registers"));
    RowKernel(e, rows, layout)
        .Write(layout.threads > kWarpSize ? layout.threads : schedule.target().pointwise_threads);
  });
}

}  // namespace

const Scheduler kRowScheduler = {"row", ClaimsRows, ProbeRows, LowerRows, /*shares_anchors=*/true};

}  // namespace kiln::core
