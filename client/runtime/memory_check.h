#ifndef KILN_CLIENT_RUNTIME_MEMORY_CHECK_H_
#define KILN_CLIENT_RUNTIME_MEMORY_CHECK_H_

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "client/runtime/binding.h"
#include "kiln/executable.h"

namespace kiln::runtime {

// Checks that the memory of a call is large enough, not null and aligned, and that nothing which
// the call writes overlaps anything else. An empty tensor may have any address.
absl::Status CheckMemory(const Binding& binding, std::span<const DeviceBuffer> results,
                         DeviceBuffer workspace, int64_t workspace_bytes);

}  // namespace kiln::runtime

#endif  // KILN_CLIENT_RUNTIME_MEMORY_CHECK_H_
