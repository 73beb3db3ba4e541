#ifndef KILN_CORE_VERIFY_FLOW_PARTS_H_
#define KILN_CORE_VERIFY_FLOW_PARTS_H_

#include "absl/functional/function_ref.h"
#include "core/verify/buffer_flow.h"

namespace kiln::core {

// Splits a flow into parts that can be analysed alone. Each follows a few classes of buffers, and
// has only the nodes that touch them and those where such paths join. Otherwise n buffers that are
// live across n branches would cost n * n.
void ForEachPart(const BufferFlow& flow, const Buffers& buffers,
                 absl::FunctionRef<void(const BufferFlow&)> visit);

}  // namespace kiln::core

#endif  // KILN_CORE_VERIFY_FLOW_PARTS_H_
