#include "core/opt/host_tensors.h"

#include <bit>
#include <cstring>

namespace kiln::core {

static_assert(std::endian::native == std::endian::little);

Tensor FromHostTensor(const HostTensor& tensor) {
  Tensor result = {static_cast<Dtype>(tensor.dtype), tensor.shape, {}};
  const size_t size = ByteSize(result.dtype);
  result.elements.reserve(tensor.bytes.size() / size);
  for (size_t offset = 0; offset < tensor.bytes.size(); offset += size) {
    uint64_t bits = 0;
    std::memcpy(&bits, &tensor.bytes[offset], size);
    result.elements.push_back(Truncate(result.dtype, bits));
  }
  return result;
}

HostTensor ToHostTensor(const Tensor& tensor) {
  const size_t size = ByteSize(tensor.dtype);
  HostTensor result = {static_cast<v1::Dtype>(tensor.dtype), tensor.shape,
                       std::vector<std::byte>(tensor.elements.size() * size)};
  for (size_t i = 0; i < tensor.elements.size(); ++i) {
    std::memcpy(&result.bytes[i * size], &tensor.elements[i], size);
  }
  return result;
}

}  // namespace kiln::core
