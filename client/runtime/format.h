// The parts of a valid artifact as text, in the IR's syntax.

#ifndef KILN_CLIENT_RUNTIME_FORMAT_H_
#define KILN_CLIENT_RUNTIME_FORMAT_H_

#include <cstdint>
#include <string>

#include "kiln/v1/artifact.pb.h"

namespace kiln::runtime {

std::string FormatExtent(const v1::EntryPoint& entry, uint32_t extent);
std::string FormatType(const v1::EntryPoint& entry, const v1::Type& type);
std::string FormatFact(const v1::EntryPoint& entry, const v1::Fact& fact);

// "in", "inout" or "out".
const char* AccessName(v1::Access access);

// Such as "a + b" or "min(a, b)".
std::string FormatOperation(v1::ScalarOperator op, const std::string& left,
                            const std::string& right);

// "MESSAGE (FILE:LINE:COL)", or the message alone if the place is unknown.
std::string WithLocation(const std::string& message, const v1::Location& location);

}  // namespace kiln::runtime

#endif  // KILN_CLIENT_RUNTIME_FORMAT_H_
