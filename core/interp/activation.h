// What frames ask of an interpreter. Frames know where control goes; an activation knows values.

#ifndef KILN_CORE_INTERP_ACTIVATION_H_
#define KILN_CORE_INTERP_ACTIVATION_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/ir/fusion.h"
#include "core/ir/network.h"
#include "core/network/plan.h"

namespace kiln::core {

// Where a test may lead. A concrete interpreter allows exactly one way.
struct Outcomes {
  bool may_be_true = false;
  bool may_be_false = false;

  static Outcomes Exactly(bool value) { return {value, !value}; }
  bool Allows(bool value) const { return value ? may_be_true : may_be_false; }
};

// Values that control flow hands on, all at once.
struct Handoff {
  ValueSpan sources;
  ValueSpan receivers;
  ValueId condition = {};  // If there is one, it is `taken` on this edge.
  bool taken = true;
  bool closes_loop = false;
};

// Counts one run of a `for`.
class LoopCounter {
 public:
  virtual ~LoopCounter() = default;

  // Moves to the first or the next index, and says whether there is one.
  virtual Outcomes Advance() = 0;
  // Gives that index to the body's first argument.
  virtual void Bind() = 0;
};

// Feeds the body of one run of a `map`, `reduce`, `scan` or `scatter`.
class ElementLoop {
 public:
  virtual ~ElementLoop() = default;

  // Binds the body's arguments. If nothing is left, binds the results instead and returns false.
  virtual bool Next() = 0;
  virtual void Yield(ValueSpan values) = 0;
};

// The values of one call of one function.
class Activation {
 public:
  explicit Activation(const Fusion& function) : function_(function) {}
  virtual ~Activation() = default;

  const Fusion& function() const { return function_; }

  // Runs a statement that owns no body, and is no call or terminator.
  virtual absl::Status Evaluate(const Expr& expr) = 0;
  virtual Outcomes Test(ValueId condition) = 0;
  virtual void Pass(const Handoff& handoff) = 0;
  virtual absl::StatusOr<std::unique_ptr<LoopCounter>> Count(const Expr& loop) = 0;
  virtual absl::StatusOr<std::unique_ptr<ElementLoop>> Iterate(const Expr& expr) = 0;

  // No value names a network's result, so Contract keeps it under this id until it is handed on.
  static ValueId NetworkResult() { return {}; }
  virtual absl::Status Contract(const Network& network, const ContractionPlan& plan) = 0;

  // If two readings are equal, to run again what ran between them would change nothing. That is
  // how an abstract interpreter ends a loop; a concrete one never gives the same reading twice.
  virtual uint64_t Version() = 0;

  // A call: the caller activates the callee, whose body runs for as long as NeedsRun says, and
  // whose Deliver then binds the call's results. Deliver returns whether the call can return.
  virtual absl::StatusOr<std::unique_ptr<Activation>> Activate(const Fusion& callee,
                                                               const Expr& call) = 0;
  virtual bool NeedsRun() = 0;
  virtual void Return(ValueSpan values) = 0;
  virtual bool Deliver() = 0;

 private:
  const Fusion& function_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_ACTIVATION_H_
