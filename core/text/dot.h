#ifndef KILN_CORE_TEXT_DOT_H_
#define KILN_CORE_TEXT_DOT_H_

#include <span>
#include <string>

#include "core/ir/fusion.h"

namespace kiln::core {

// A Graphviz picture of functions. Each body and each block of a CFG is a frame, and each statement
// a box. Thin arrows are values, bold ones branches, and the lines of an ungraph have no direction.
// Text from the program appears only in labels, where it is never markup.
std::string PrintDot(std::span<const Fusion* const> functions);

}  // namespace kiln::core

#endif  // KILN_CORE_TEXT_DOT_H_
