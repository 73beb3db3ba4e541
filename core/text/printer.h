#ifndef KILN_CORE_TEXT_PRINTER_H_
#define KILN_CORE_TEXT_PRINTER_H_

#include <string>

#include "core/ir/module.h"

namespace kiln::core {

struct PrintOptions {
  bool locations = false;  // As `loc(...)`, which Parse reads back.
  bool facts = false;      // Each value's metadata, as a comment.
};

// `.kir` text, one statement to a line. Names are kept; a clash gets a suffix such as ".1".
std::string Print(const Fusion& function, const PrintOptions& options = {});
std::string Print(const Module& module, const PrintOptions& options = {});

// One statement's line, without its bodies.
std::string Print(const Fusion& function, const Expr& expr);

}  // namespace kiln::core

#endif  // KILN_CORE_TEXT_PRINTER_H_
