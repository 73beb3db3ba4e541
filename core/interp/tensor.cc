#include "core/interp/tensor.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kiln::core {

std::string Tensor::TypeName() const {
  if (shape.empty()) return std::string(Name(dtype));
  return absl::StrCat(Name(dtype), "[", absl::StrJoin(shape, ", "), "]");
}

size_t ElementCount(std::span<const int64_t> shape) {
  size_t count = 1;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count)) count = std::numeric_limits<size_t>::max();
  }
  return count;
}

StridedLayout StridedLayout::Dense(const Integers& shape) {
  StridedLayout layout{shape, std::vector<size_t>(shape.size())};
  size_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) layout.strides[axis] = stride;
  return layout;
}

StridedLayout StridedLayout::Select(const Integers& axes) const {
  StridedLayout selected{.offset = offset};
  for (const int64_t axis : axes) selected.Append(shape[axis], strides[axis]);
  return selected;
}

std::vector<size_t> StridedLayout::Offsets() const {
  std::vector<size_t> offsets(ElementCount(shape), offset);
  if (offsets.empty()) return offsets;
  // The offsets of the axes after `axis` fill the first `done` places.
  size_t done = 1;
  for (size_t axis = shape.size(); axis-- > 0; done *= shape[axis]) {
    for (size_t i = done; i < done * shape[axis]; ++i)
      offsets[i] = offsets[i - done] + strides[axis];
  }
  return offsets;
}

std::vector<Element> StridedLayout::Read(const Tensor& buffer) const {
  const std::vector<size_t> offsets = Offsets();
  std::vector<Element> elements(offsets.size());
  for (size_t i = 0; i < offsets.size(); ++i) elements[i] = buffer.elements[offsets[i]];
  return elements;
}

void StridedLayout::Write(Tensor& buffer, const Tensor& part) const {
  const std::vector<size_t> offsets = Offsets();
  for (size_t i = 0; i < offsets.size(); ++i) buffer.elements[offsets[i]] = part.At(i);
}

Lanes::Lanes(const Integers& shape, Integers axes) {
  std::ranges::sort(axes);
  Integers order;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) order.push_back(axis);
  }
  const StridedLayout dense = StridedLayout::Dense(shape);
  count_ = ElementCount(dense.Select(order).shape);
  length_ = ElementCount(dense.Select(axes).shape);
  order.insert(order.end(), axes.begin(), axes.end());
  offsets_ = dense.Select(order).Offsets();
}

}  // namespace kiln::core
