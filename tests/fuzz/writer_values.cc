// The part of Writer that finds a value of a wanted type, or makes one.

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/fuzz/writer.h"

namespace kiln::core::fuzz {

Var LiteralVar(Dtype dtype, Element element) {
  return {Literal::Of(dtype, element).ToString(), {dtype}};
}

Var IntegerLiteral(Dtype dtype, int64_t value) {
  return LiteralVar(dtype, core::Cast(Dtype::kI64, dtype, value));
}

Element AnyElement(Random& random, Dtype dtype) {
  if (dtype == Dtype::kBool) return random.Below(2);
  const int64_t kind = random.Below(100);
  if (!IsFloat(dtype)) {
    if (kind < 80) return random.Between(IsSigned(dtype) && kind < 25 ? -9 : 0, 9);
    if (kind < 88) return Truncate(dtype, random.OneOf({15, 16, 31, 32, 63, 64, 100, 255}));
    if (kind < 94) return Truncate(dtype, random.Bits());
    // No literal is the least i64.
    const int64_t gap = random.Below(2) + (dtype == Dtype::kI64 && kind < 97 ? 1 : 0);
    return absl::Int128Low64(kind < 97 ? MinOf(dtype) + gap : MaxOf(dtype) - gap);
  }
  if (kind < 35) return FromDouble(dtype, static_cast<double>(random.Between(-6, 6)) / 2);
  if (kind < 93) return FromDouble(dtype, static_cast<double>(random.Between(-9999, 9999)) / 997);
  if (kind < 95) return Truncate(dtype, random.Bits());
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return FromDouble(dtype, random.OneOf({-0.0, kInfinity, -kInfinity, std::nan(""), 1e-40, 1e-7,
                                         65504.0, 3e9, -3e9, 1e19, 255.5}));
}

Var Writer::Any(DtypeClass dtypes, size_t least_rank) {
  const auto has_shape = [&](const Var& value) {
    return scope_.in_kernel ? value.type.is_scalar() : value.type.rank() >= least_rank;
  };
  const auto fits = [&](const Var& v) { return has_shape(v) && Contains(dtypes, v.type.dtype); };
  if (const std::optional<Var> value = Find(fits); value && random().Percent(90)) return *value;
  const Dtype dtype = AnyDtype(dtypes);
  if (const std::optional<Var> value = Find(has_shape); value && random().Percent(70)) {
    return Cast(*value, dtype);
  }
  return Obtain({dtype, AnyShape(least_rank)});
}

Var Writer::Obtain(const Type& type) {
  const auto same_shape = [&](const Var& value) { return value.type.shape == type.shape; };
  const auto same_type = [&](const Var& v) { return same_shape(v) && v.type.dtype == type.dtype; };
  const auto can_refit = [&](const Var& v) { return !scope_.in_kernel || same_shape(v); };
  const auto unread = [&](const Var& value) { return !value.used && can_refit(value); };
  std::optional<Var> value = random().Percent(25) ? Find(unread) : std::nullopt;
  if (!value && random().Percent(75)) value = Find(same_type);
  if (!value && random().Percent(60)) value = Find(same_shape);
  if (!value && random().Percent(70)) value = Find(can_refit);
  return value ? Cast(Refit(*value, type.shape), type.dtype) : Source(type);
}

Var Writer::Source(const Type& type) {
  const Dtype dtype = type.dtype;
  const int64_t kind = random().Below(100);
  if (kind < 35 && !type.is_scalar()) {
    return Emit("iota", {}, absl::StrCat("axis=", random().Below(type.rank())), type);
  }
  if (kind < 50 && !type.is_scalar()) {
    const Var seed = random().Percent(50) ? Obtain({Dtype::kI64})
                                          : IntegerLiteral(Dtype::kI64, random().Below(1000));
    const Var offset = LiteralVar(Dtype::kI64, AnyElement(random(), Dtype::kI64));
    const Dtype drawn = IsFloat(dtype) ? Dtype::kF32 : Dtype::kU32;
    return Cast(Emit("random", {seed, offset}, "", {drawn, type.shape}), dtype);
  }
  const auto item = [&] { return LiteralVar(dtype, AnyElement(random(), dtype)).name; };
  const auto is_fixed = [](const Extent& extent) { return extent.constant() > 0; };
  if (kind < 80 && !type.is_scalar() && std::ranges::all_of(type.shape, is_fixed) &&
      SizeOf(type.shape) <= 24) {
    std::vector<std::string> items(SizeOf(type.shape));
    std::ranges::generate(items, item);
    return Emit("constant", {}, absl::StrCat("value=[", absl::StrJoin(items, ", "), "]"), type);
  }
  return Emit("constant", {}, "value=" + item(), type);
}

Var Writer::Constant(Dtype dtype, int64_t value) {
  return Emit("constant", {}, "value=" + IntegerLiteral(dtype, value).name, {dtype});
}

Var Writer::Cast(const Var& value, Dtype to) {
  if (value.type.dtype == to) return value;
  return Emit("cast", {value}, absl::StrCat("to=", Name(to)), {to, value.type.shape});
}

Var Writer::Refit(const Var& value, const Shape& to) {
  const auto& [dtype, from, ssi] = value.type;
  if (from == to) return value;
  if (!from.empty() && !to.empty() && random().Percent(35)) {
    // Repeats the elements in row-major order, with one more so that there is always one.
    const Var flat = Emit("reshape", {value}, "", {dtype, {Product(from)}});
    const Var padded = Emit("pad", {flat, IntegerLiteral(dtype, 1)}, "low=[0], high=[1]",
                            {dtype, {Product(from) + 1}});
    const Var positions = Emit("iota", {}, "axis=0", {Dtype::kI64, {Product(to)}});
    const Var indices = Apply(Op::kMod, {positions, Dim(padded, 0)});
    const Var picked = Emit("gather", {padded, indices}, "axis=0", {dtype, {Product(to)}});
    return Emit("reshape", {picked}, "", {dtype, to});
  }

  Integers reduced;
  Integers landing;
  Shape kept;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    int64_t target = 0;
    while (target < std::ssize(to) &&
           (to[target] != from[axis] || std::ranges::count(landing, target) != 0)) {
      ++target;
    }
    if (target == std::ssize(to)) {
      reduced.push_back(axis);
    } else {
      landing.push_back(target);
      kept.push_back(from[axis]);
    }
  }
  Var result = value;
  if (!reduced.empty()) {
    const bool sums = (value.small || !IsFloat(dtype)) && random().Percent(60);
    const char* op = sums ? "sum" : random().OneOf({"max", "min"});
    result =
        Emit("reduce", {value}, absl::StrCat("op=", op, ", axes=", List(reduced)), {dtype, kept});
  }
  if (kept == to) return result;
  result =
      MarkSmall(Emit("broadcast", {result}, "axes=" + List(landing), {dtype, to}), result.small);
  if (!kept.empty() || random().Percent(40)) return result;
  // Equal elements would hide a wrong index.
  return Apply(dtype == Dtype::kBool ? Op::kXor : Op::kAdd, {result, Source(result.type)});
}

Var Writer::Dim(const Var& value, size_t axis) {
  return Emit("dim", {value}, absl::StrCat("axis=", axis), {Dtype::kI64});
}

Var Writer::Condition() {
  if (random().Percent(20)) return Obtain({Dtype::kBool});
  const auto is_scalar = [](const Var& value) { return value.type.is_scalar(); };
  const std::optional<Var> found = random().Percent(75) ? Find(is_scalar) : std::nullopt;
  Var left = found ? *found : Refit(Any(), {});
  const Dtype dtype = left.type.dtype;
  if (IsInteger(dtype) && random().Percent(20)) {
    const Op op = random().OneOf({Op::kRem, Op::kMod, Op::kAnd});
    left = Apply(op, {left, IntegerLiteral(dtype, random().Between(2, 4))});
    return Apply(random().OneOf({Op::kEq, Op::kNe}), {left, IntegerLiteral(dtype, 0)});
  }
  const Op op = OpOf(static_cast<Comparison>(random().Below(6)));
  Var test = Apply(op, {left, random().Percent(60) ? IntegerLiteral(dtype, random().Below(6))
                                                   : Obtain({dtype})});
  if (random().Percent(10)) test = Apply(Op::kNot, {test});
  if (random().Percent(80)) return test;
  const Op joins = random().OneOf({Op::kAnd, Op::kOr});
  return Apply(joins, {test, Condition()});
}

Var Writer::Small(const Var& value) {
  const Dtype dtype = value.type.dtype;
  if (value.small || !IsFloat(dtype)) return value;
  const Var above = Apply(Op::kMax, {value, IntegerLiteral(dtype, -4)});
  const Var between = Apply(Op::kMin, {above, IntegerLiteral(dtype, 4)});
  const Var whole = Cast(between, Dtype::kI8);
  return MarkSmall(Cast(whole, dtype));
}

Var Writer::MarkSmall(const Var& value, bool small) {
  scope_.values[value.id].small = small;
  return scope_.values[value.id];
}

}  // namespace kiln::core::fuzz
