#ifndef KILN_CORE_VERIFY_STALE_READS_H_
#define KILN_CORE_VERIFY_STALE_READS_H_

#include "core/verify/buffer_flow.h"

namespace kiln::core {

// Reports each read of a buffer that some path has consumed, under whatever name, and each
// statement that may write one buffer through two operands.
void ReportStaleReads(const Fusion& function, const BufferFlow& flow, Diagnostics& diagnostics);

}  // namespace kiln::core

#endif  // KILN_CORE_VERIFY_STALE_READS_H_
