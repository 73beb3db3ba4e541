#include "core/schedule/rows.h"

#include <algorithm>
#include <ranges>

#include "core/ir/walk.h"

namespace kiln::core {
namespace {

// For each statement, how many anchors lie on the longest path to it, not counting itself.
absl::flat_hash_map<ExprId, size_t> AnchorDepths(const Segment& segment) {
  const Fusion& fusion = segment.fusion;
  absl::flat_hash_map<ExprId, size_t> depths;
  for (const ExprId id : segment.exprs) {
    size_t depth = 0;
    for (const ValueId read : ReadsOf(fusion, id)) {
      const auto found = depths.find(fusion[read].definition);
      if (found != depths.end())
        depth = std::max(depth, found->second + (IsAnchor(fusion, fusion[found->first]) ? 1 : 0));
    }
    depths[id] = depth;
  }
  return depths;
}

}  // namespace

std::optional<Rows> Rows::Of(const Fusion& fusion, const Expr& expr) {
  if ((expr.op != Op::kReduce && expr.op != Op::kArgmax) || !expr.bodies.empty())
    return std::nullopt;
  const Integers axes =
      expr.op == Op::kArgmax ? Integers{expr.Get(attr::kAxis)} : expr.Get(attr::kAxes);
  const Shape& shape = fusion.type(expr.operands[0]).shape;
  Rows rows{1, 1};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Extent extent = fusion.axioms().Expose(shape[axis]);
    const bool is_reduced = std::ranges::count(axes, axis) != 0;
    if (!is_reduced && extent != 1 && rows.length != 1) return std::nullopt;
    Extent& product = is_reduced ? rows.length : rows.count;
    product = product * extent;
  }
  return rows;
}

std::vector<std::vector<const Expr*>> StagesOf(const Segment& segment) {
  const absl::flat_hash_map<ExprId, size_t> depths = AnchorDepths(segment);
  std::vector<std::vector<const Expr*>> stages;
  for (const ExprId id : segment.exprs) {
    if (!IsAnchor(segment.fusion, segment.fusion[id])) continue;
    stages.resize(std::max(stages.size(), depths.at(id) + 1));
    stages[depths.at(id)].push_back(&segment.fusion[id]);
  }
  return stages;
}

int RegistersPerColumn(Evaluator& e, const Rows& rows) {
  const Segment& segment = e.segment();
  const absl::flat_hash_map<ExprId, size_t> depths = AnchorDepths(segment);
  // A value is computed in the first stage that wants it, and kept until the last.
  struct Wanted {
    size_t first = ~size_t{0};
    size_t last = 0;
  };
  absl::flat_hash_map<ValueId, Wanted> wanted;
  const auto want = [&](ValueId value, size_t stage) {
    Wanted& stages = wanted[value];
    stages = {std::min(stages.first, stage), std::max(stages.last, stage)};
  };
  for (const ValueId output : segment.outputs) want(output, segment.exprs.size());
  for (const ExprId id : segment.exprs | std::views::reverse) {
    const Expr& expr = e.fusion()[id];
    const size_t stage =
        IsAnchor(e.fusion(), expr) ? depths.at(id) : wanted[expr.results.front()].first;
    for (const ValueId read : ReadsOf(e.fusion(), id)) want(read, stage);
  }

  int registers = 0;
  for (const auto& [value, stages] : wanted) {
    if (stages.first < stages.last && Product(e.ShapeOf(value)) != rows.count) {
      registers += ByteSize(e.DtypeOf(value)) == 8 ? 2 : 1;
    }
  }
  return registers;
}

}  // namespace kiln::core
