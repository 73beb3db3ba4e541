#include "core/schedule/combiner.h"

#include <limits>

#include "core/ir/indexing.h"
#include "core/schedule/element_rules.h"

namespace kiln::core {
namespace {

// At least 32 bits, which is also what a shuffle moves.
Dtype AccumulatorFor(Dtype dtype, bool in_f64) {
  if (IsFloat(dtype)) return in_f64 || dtype == Dtype::kF64 ? Dtype::kF64 : Dtype::kF32;
  return ByteSize(dtype) >= 4 ? dtype : IsSigned(dtype) ? Dtype::kI32 : Dtype::kU32;
}

}  // namespace

Combiner::Combiner(Evaluator& evaluator, const Expr& expr, bool in_f64)
    : e_(evaluator), expr_(expr) {
  const bool scatters = Has(expr.op, kInPlace);
  operands_ = ValueSpan(expr.operands).subspan(scatters ? 2 : 0, expr.results.size());
  element_ = e_.DtypeOf(operands_.front());
  op_ = expr.op == Op::kArgmax ? Op::kMax : CombiningOp(expr, element_);
  accumulator_ =
      op_ ? AccumulatorFor(element_, in_f64 && (op_ == Op::kAdd || op_ == Op::kMul)) : element_;
}

Values Combiner::Initial() {
  KernelWriter& code = e_.code();
  Values state;
  if (!op_) {
    for (size_t i = 0; i < operands_.size(); ++i) {
      const bool is_given = expr_.op == Op::kReduce;
      state.push_back(is_given ? e_.EvaluateScalar(expr_.operands[operands_.size() + i])
                               : code.Constant(e_.DtypeOf(operands_[i]), 0));
    }
    return state;
  }
  // A scan starts from its first element, and only -0 leaves every element as it is.
  const bool keeps_zeros = expr_.op == Op::kScan && op_ == Op::kAdd && IsFloat(element_);
  state = {keeps_zeros
               ? code.Real(accumulator_, -0.0)
               : code.Cast(code.Constant(element_, IdentityOf(*op_, element_)), accumulator_)};
  if (expr_.op == Op::kArgmax)
    state.push_back(code.Int(Dtype::kI64, std::numeric_limits<int64_t>::max()));
  return state;
}

Values Combiner::Lift(const Values& elements, const Extent& position) {
  Values state = Convert(elements);
  if (expr_.op == Op::kArgmax) state.push_back(e_.index().Emit(position, Dtype::kI64));
  return state;
}

Values Combiner::Convert(Values state) {
  state.front() = e_.code().Cast(state.front(), accumulator_);
  return state;
}

Values Combiner::Combine(const Values& earlier, const Values& later) {
  KernelWriter& code = e_.code();
  if (!expr_.bodies.empty()) {
    Values arguments = earlier;
    arguments.insert(arguments.end(), later.begin(), later.end());
    return LowerBody(e_, expr_, arguments, code.True());
  }
  if (!op_) return later;
  if (expr_.op != Op::kArgmax) return {code.Apply(*op_, {earlier[0], later[0]})};

  // NaN is the greatest, and of two equals the first one wins.
  const auto beats = [&](ValueId a, ValueId b) {
    const ValueId is_greater = code.Apply(Op::kGt, {a, b});
    if (!IsFloat(accumulator_)) return is_greater;
    return code.Apply(
        Op::kOr, {is_greater, code.And(code.Apply(Op::kNe, {a, a}), code.Apply(Op::kEq, {b, b}))});
  };
  const ValueId wins = beats(later[0], earlier[0]);
  const ValueId holds_up = code.Apply(Op::kNot, {beats(earlier[0], later[0])});
  const ValueId takes =
      code.Apply(Op::kOr, {wins, code.And(holds_up, code.Apply(Op::kLt, {later[1], earlier[1]}))});
  return {code.Select(takes, later[0], earlier[0]), code.Select(takes, later[1], earlier[1])};
}

Values Combiner::Finish(const Values& state) {
  if (expr_.op == Op::kArgmax) return {state[1]};
  return op_ ? Values{e_.code().Cast(state[0], element_)} : state;
}

Values Combiner::Fold(const Site& site, std::span<const Extent> positions) {
  KILN_CHECK(is_order_free());
  KernelWriter& code = e_.code();
  const Values elements = e_.Evaluate(operands_.front(), site);
  // Pairs first. The lanes of a vector are valid together, so they share one test.
  const auto fold = [&](const auto& self, size_t first, size_t count, ValueId settled) -> Values {
    const ValueId valid = e_[site[first]].valid;
    const auto is_alike = [&](PointId point) { return e_[point].valid == valid; };
    if (valid != settled && std::ranges::all_of(std::span(site).subspan(first, count), is_alike)) {
      Values state = self(self, first, count, valid);
      const Values none = Initial();
      for (size_t i = 0; i < state.size(); ++i) state[i] = code.Select(valid, state[i], none[i]);
      return state;
    }
    if (count == 1) return Lift({elements[first]}, positions[first]);
    const size_t half = std::bit_ceil(count) / 2;
    const Values left = self(self, first, half, settled);
    return Combine(left, self(self, first + half, count - half, settled));
  };
  return fold(fold, 0, site.size(), code.True());
}

bool NeedsF64Sum(Indexer& index, const Extent& count) {
  constexpr int64_t kLongestF32Sum = 1024;
  return index.Range(count).high > kLongestF32Sum;
}

}  // namespace kiln::core
