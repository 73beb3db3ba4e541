#ifndef KILN_CORE_INTERP_CONTROL_FRAMES_H_
#define KILN_CORE_INTERP_CONTROL_FRAMES_H_

#include <memory>

#include "absl/status/statusor.h"
#include "core/interp/frame.h"

namespace kiln::core {

// Runs a statement other than a terminator: at once, or by pushing its frame.
absl::StatusOr<Action> Execute(Activation& activation, const Expr& expr);

// The one frame that resolves a callee, owns its activation and binds its results. It walks the
// callee with whatever body frames the machine has.
class CallFrame final : public Frame, private BodyOwner {
 public:
  CallFrame(Activation& caller, const Expr& call) : caller_(&caller), call_(&call) {}
  // The call of an entry point, which no statement makes.
  explicit CallFrame(std::unique_ptr<Activation> entry) : callee_(std::move(entry)) {}

  absl::StatusOr<Action> Step(Machine& machine) override;

 private:
  void Leave(ValueSpan values, ValueId /*condition*/) override { callee_->Return(values); }

  Activation* caller_ = nullptr;
  const Expr* call_ = nullptr;
  std::unique_ptr<Activation> callee_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_CONTROL_FRAMES_H_
