// The concrete interpreter: the reference for what a program computes, and the constant folder.

#ifndef KILN_CORE_INTERP_INTERPRETER_H_
#define KILN_CORE_INTERP_INTERPRETER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "core/interp/frame.h"
#include "core/interp/tensor.h"
#include "core/interp/tensor_ops.h"
#include "core/ir/module.h"

namespace kiln::core {

struct InterpretOptions {
  // A unit for each step of a frame, which is about one statement, and for each 64 elements of
  // work.
  uint64_t fuel = 200'000'000;
  uint64_t* fuel_burned = nullptr;  // If given, it is set when the run ends, however it does.
  size_t max_call_depth = 10'000;
  size_t max_elements = size_t{1} << 28;  // Of one tensor.

  // Refuses any statement whose result might differ from a device's, by as little as one bit.
  bool only_exact = false;

  // If null, the standard ones.
  BodyFrames* body_frames = nullptr;

  // Sees each result and argument as it is defined, with the symbols of its function's call.
  std::function<void(const Fusion&, ValueId, const Tensor&, const SymbolValues&)> observer = {};
};

// The module must be valid, and have no `?`. The errors are:
//   InvalidArgument    the run fails, as it would on a device
//   ResourceExhausted  it ran out of fuel or call depth
//   OutOfRange         a tensor has too many elements
//   Unimplemented      a statement is kernel IR, or `only_exact` refuses it
absl::StatusOr<std::vector<Tensor>> Interpret(const Module& module, const Fusion& entry,
                                              std::vector<Tensor> arguments,
                                              const InterpretOptions& options = {});

// Runs one statement, given every value that it reads. No symbol has a value. A `return` in one of
// its bodies is an Aborted error.
absl::StatusOr<std::vector<Tensor>> InterpretStatement(
    const Module& module, const Fusion& function, const Expr& expr,
    std::vector<std::pair<ValueId, Tensor>> reads, const InterpretOptions& options = {});

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_INTERPRETER_H_
