#include "core/passes/rewrites/flatten.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
#include "core/ir/effects.h"
#include "core/ir/forwarding.h"
#include "core/ir/walk.h"

namespace kiln::core {
namespace {

// The counter of a `for`, which runs as Python's `range` does and never wraps.
class RangeCounter {
 public:
  // Builds what does not change from trip to trip.
  RangeCounter(Builder& builder, ValueSpan bounds) : builder_(builder), fusion_(builder.fusion()) {
    const Interval stops = PossibleValues(bounds[1]);
    const Interval steps = PossibleValues(bounds[2]);
    // The last index is short of the stop by 1 or more.
    const Interval beyond =
        stops + steps - Interval{steps.low < 0 ? -1 : 1, steps.high > 0 ? 1 : -1};
    may_wrap_ = !beyond.Within(Interval::Of(Dtype::kI64));
    start_ = builder.Materialize(AsIndex(bounds[0]));
    stop_ = AsIndex(bounds[1]);
    step_ = AsIndex(bounds[2]);
    if (!steps.Contains(0)) {
      known_step_ = static_cast<int64_t>(steps.low);
      return;
    }
    step_ = builder.Materialize(step_);
    builder.Add({Op::kAssert, {builder.Emit(Op::kNe, {step_, fusion_.Zero()})}});
    rises_ = builder.Emit(Op::kGt, {step_, fusion_.Zero()});
    falls_ = builder.Emit(Op::kLt, {step_, fusion_.Zero()});
  }

  ValueId start() const { return start_; }
  bool may_wrap() const { return may_wrap_; }
  ValueId After(ValueId index) { return builder_.Emit(Op::kAdd, {index, step_}); }

  ValueId IsInRange(ValueId index) {
    return ByDirection(
        [&](bool rising) { return builder_.Emit(rising ? Op::kLt : Op::kGt, {index, stop_}); });
  }

  ValueId CanAdvance(ValueId index) {
    return ByDirection([&](bool rising) {
      const auto end = static_cast<int64_t>(rising ? MaxOf(Dtype::kI64) : MinOf(Dtype::kI64));
      const ValueId last =
          known_step_ ? Index(end - *known_step_) : builder_.Emit(Op::kSub, {Index(end), step_});
      return builder_.Emit(rising ? Op::kLe : Op::kGe, {index, last});
    });
  }

 private:
  ValueId Index(int64_t value) { return fusion_.AddLiteral(Literal::Integer(value), Dtype::kI64); }

  ValueId AsIndex(ValueId value) { return builder_.Cast(value, Dtype::kI64); }

  Interval PossibleValues(ValueId value) const {
    if (const std::optional<Element> constant = ScalarConstant(fusion_, value)) {
      return Interval::Exactly(static_cast<int64_t>(*constant));
    }
    const Dtype dtype = fusion_.type(value).dtype;
    return Interval::Of(dtype == Dtype::kU64 ? Dtype::kI64 : dtype);
  }

  // False for a step of 0, so that a kernel which has recorded that failure still ends.
  ValueId ByDirection(absl::FunctionRef<ValueId(bool rising)> test) {
    if (known_step_) return test(*known_step_ > 0);
    const ValueId up = builder_.Emit(Op::kAnd, {rises_, test(true)});
    const ValueId down = builder_.Emit(Op::kAnd, {falls_, test(false)});
    return builder_.Emit(Op::kOr, {up, down});
  }

  Builder& builder_;
  Fusion& fusion_;
  ValueId start_, stop_, step_;
  std::optional<int64_t> known_step_;
  ValueId rises_, falls_;  // If the step is not known.
  bool may_wrap_ = false;
};

class Flattener {
 public:
  // Removes the statement, and ends its block there. What followed it goes to `after_`.
  Flattener(Fusion& fusion, ExprId id)
      : fusion_(fusion),
        expr_(fusion[id]),
        outer_(fusion[expr_.block].body),
        builder_(fusion, {expr_.block}, expr_.location) {
    const bool is_loop = expr_.op == Op::kFor || expr_.op == Op::kWhile;
    after_ = AddBlock(is_loop ? "exit" : "join");
    while (const ExprId next = fusion[id].next) fusion.MoveExpr(next, {after_});
    while (!fusion[id].bodies.empty()) fusion.ReleaseBody(id, 0);
    fusion.RemoveExpr(id);
    for (const ValueId result : expr_.results) fusion.AddArgument(after_, result);
    fusion.SetBodyKind(outer_, BodyKind::kCfg);
    for (size_t i = FirstForwardedOperand(expr_.op); i < expr_.operands.size(); ++i) {
      forwarded_.push_back(builder_.Materialize(expr_.operands[i]));
    }
  }

  void Run() {
    switch (expr_.op) {
      case Op::kIf:
        return FlattenIf();
      case Op::kFor:
        return FlattenFor();
      case Op::kWhile:
        return FlattenWhile();
      default:
        builder_.Branch({Adopt(0, "region", after_), forwarded_});
    }
  }

 private:
  BlockId AddBlock(std::string label) {
    return fusion_.AddBlock(outer_, std::move(label), expr_.location);
  }

  // Makes a body's blocks the outer body's, and returns its entry. Its yields, or its conditions
  // that hold, go to `next`.
  BlockId Adopt(size_t position, std::string label, BlockId next) {
    const BodyId body = expr_.bodies[position];
    for (const ExprId exit : ExitsOf(fusion_, body)) {
      const Expr& leaving = fusion_[exit];
      const Values passed(leaving.operands.begin() + FirstForwardedOperand(leaving.op),
                          leaving.operands.end());
      Builder builder = Builder::Before(fusion_, exit);
      if (leaving.op == Op::kCondition) {
        builder.Branch(leaving.operands[0], {next, passed}, {after_, passed});
      } else {
        builder.Branch({next, passed});
      }
      fusion_.RemoveExpr(exit);
    }
    const BlockId entry = fusion_[body].entry();
    fusion_.SetLabel(entry, std::move(label));
    fusion_.MergeBody(body, outer_);
    return entry;
  }

  void FlattenIf() {
    const Jump if_true = {Adopt(0, "then", after_), forwarded_};
    const Jump if_false =
        expr_.bodies.size() == 2 ? Jump{Adopt(1, "else", after_), forwarded_} : Jump{after_};
    builder_.Branch(builder_.Materialize(expr_.operands[0]), if_true, if_false);
  }

  void FlattenWhile() {
    const BlockId body = Adopt(1, "body", fusion_[expr_.bodies[0]].entry());
    builder_.Branch({Adopt(0, "loop", body), forwarded_});
  }

  // A new argument of `block` that is like `model`, but for its facts.
  ValueId AddArgumentLike(BlockId block, ValueId model) {
    const Value& value = fusion_[model];
    const ValueId argument = fusion_.AddValue(value.type.Plain(), value.name, value.location);
    fusion_.AddArgument(block, argument);
    return argument;
  }

  static Values WithIndex(ValueId index, Values carried) {
    carried.insert(carried.begin(), index);
    return carried;
  }

  //   br ^loop(start, inits...)
  // ^loop(%i, carried...):  cond_br (%i is in range), ^body(%i), ^exit(carried...)
  // ^body(%i):              ... br ^next(yielded...)
  // ^next(carried...):      br ^loop(%i + step, carried...)
  // A bound is read on every trip, but the body may consume it as a carried value's first version.
  Values LastingBounds() {
    Values bounds(expr_.operands.begin(), expr_.operands.begin() + 3);
    const auto is_index = [&](ValueId value) {
      return fusion_.type(value).Plain() == Type{Dtype::kI64};
    };
    if (std::ranges::none_of(forwarded_, is_index)) return bounds;
    bool consumes = false;
    Walk(fusion_, expr_.bodies[0], [&](ExprId id) {
      const Expr& expr = fusion_[id];
      consumes |= expr.op == Op::kCall || (Has(expr.op, kInPlace) && is_index(expr.operands[0]));
    });
    for (ValueId& bound : bounds) {
      if (consumes && !fusion_[bound].literal) bound = builder_.Emit(Op::kCopy, {bound});
    }
    return bounds;
  }

  void FlattenFor() {
    RangeCounter counter(builder_, LastingBounds());
    const BlockId head = AddBlock("loop");
    const BlockId latch = AddBlock("next");
    const BlockId body = Adopt(0, "body", latch);
    builder_.Branch({head, WithIndex(counter.start(), forwarded_)});

    const Values carried(fusion_[body].arguments.begin() + 1, fusion_[body].arguments.end());
    const ValueId inner_index = fusion_[body].arguments[0];
    const ValueId index = AddArgumentLike(head, inner_index);
    for (size_t i = carried.size(); i > 0; --i) fusion_.ReleaseArgument(body, i);
    Values yielded;
    for (const ValueId value : carried) {
      fusion_.AddArgument(head, value);
      // It now takes the last trip's value too.
      fusion_.SetFacts(value, ValueFacts::Of(fusion_.type(value).dtype));
      yielded.push_back(AddArgumentLike(latch, value));
    }
    builder_.MoveTo({head});
    builder_.Branch(counter.IsInRange(index), {body, {index}}, {after_, carried});

    builder_.MoveTo({latch});
    if (counter.may_wrap()) {
      const BlockId advance = AddBlock("advance");
      builder_.Branch(counter.CanAdvance(inner_index), {advance}, {after_, yielded});
      builder_.MoveTo({advance});
    }
    builder_.Branch({head, WithIndex(counter.After(inner_index), yielded)});
  }

  Fusion& fusion_;
  const Expr expr_;
  BodyId outer_;
  Builder builder_;
  BlockId after_;
  Values forwarded_;
};

}  // namespace

void Flatten(Fusion& fusion, ExprId expr) { Flattener(fusion, expr).Run(); }

bool FlattenWhere(Fusion& fusion, absl::FunctionRef<bool(const Expr&)> wanted) {
  bool changed = false;
  // Outer statements first, so that each block changes its body once.
  for (std::vector<BlockId> pending = fusion[fusion.body()].blocks; !pending.empty();) {
    const BlockId block = pending.back();
    pending.pop_back();
    for (ExprId at = fusion[block].last; at;) {
      const Expr& expr = fusion[at];
      const ExprId id = std::exchange(at, expr.previous);
      for (const BodyId body : expr.bodies) {
        pending.insert(pending.end(), fusion[body].blocks.begin(), fusion[body].blocks.end());
      }
      if (!IsPlainControl(fusion, expr) || !wanted(expr)) continue;
      Flatten(fusion, id);
      changed = true;
    }
  }
  return changed;
}

}  // namespace kiln::core
