#include "core/fusion/segment_keys.h"

namespace kiln::core {
namespace {

template <typename T>
uint32_t NumberOf(absl::flat_hash_map<T, uint32_t>& numbers, const T& item) {
  return numbers.try_emplace(item, numbers.size()).first->second;
}

}  // namespace

std::optional<SegmentKeys::Key> SegmentKeys::Of(const Segment& segment) {
  const Fusion& fusion = segment.fusion;
  absl::flat_hash_map<ValueId, uint32_t> values;
  absl::flat_hash_map<ValueId, uint32_t> buffers;
  Key key;
  const auto add = [&](auto... numbers) { (key.push_back(static_cast<uint32_t>(numbers)), ...); };
  const auto add_value = [&](ValueId id) {
    const Value& value = fusion[id];
    const size_t known = values.size();
    add(value.literal.has_value(),
        value.literal ? NumberOf(literals_, *value.literal) : NumberOf(values, id));
    if (value.literal || values.size() != known) add(NumberOf(types_, value.type));
  };

  add(segment.inputs.size(), segment.exprs.size());
  for (const Segment::Input& input : segment.inputs) {
    add_value(input.value);
    add(input.by_value, input.unaligned, NumberOf(buffers, input.buffer));
  }
  for (const ExprId id : segment.exprs) {
    const Expr& expr = fusion[id];
    if (!expr.bodies.empty() || Has(expr.op, kCanFail)) return std::nullopt;
    add(expr.op, expr.operands.size(), expr.attributes.size());
    for (const ValueId operand : expr.operands) add_value(operand);
    for (const Attribute& attribute : expr.attributes) add(NumberOf(attributes_, attribute));
    add_value(expr.result());
  }
  for (const ValueId output : segment.outputs) add_value(output);
  return key;
}

}  // namespace kiln::core
