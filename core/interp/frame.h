// The explicit stack that drives every interpreter.

#ifndef KILN_CORE_INTERP_FRAME_H_
#define KILN_CORE_INTERP_FRAME_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/interp/activation.h"
#include "core/ir/module.h"

namespace kiln::core {

class Machine;
struct Action;

class Frame {
 public:
  virtual ~Frame() = default;

  // Does a bounded piece of work.
  virtual absl::StatusOr<Action> Step(Machine& machine) = 0;
};

// What a frame wants after a step.
struct Action {
  std::unique_ptr<Frame> child;
  bool finished = false;
  bool falls_through = true;

  static Action Continue() { return {}; }
  // The frame steps again once `child` has finished.
  static Action Push(std::unique_ptr<Frame> child) { return {std::move(child)}; }
  // A statement does not fall through if it returned from the function, or cannot end.
  static Action Finish(bool falls_through = true) { return {nullptr, true, falls_through}; }
};

// The frame that started a body. It decides where the body's values go.
class BodyOwner {
 public:
  virtual ~BodyOwner() = default;

  // A `yield` or an ungraph's result, or a `condition` and the values after its first. An abstract
  // interpreter may leave one run of a body several times.
  virtual void Leave(ValueSpan values, ValueId condition) = 0;
};

// A set of body frames: how each kind of body is walked.
class BodyFrames {
 public:
  virtual ~BodyFrames() = default;

  // The body's arguments are already bound.
  virtual absl::StatusOr<std::unique_ptr<Frame>> Enter(Activation& activation, BodyId body,
                                                       BodyOwner& owner) = 0;
};

// Running out of fuel or call depth is a ResourceExhausted error.
class Machine {
 public:
  Machine(const Module& module, BodyFrames& body_frames, uint64_t fuel, size_t max_call_depth)
      : module_(module), body_frames_(body_frames), fuel_(fuel), calls_left_(max_call_depth) {}

  // Steps until `root` has finished, and returns whether it fell through.
  absl::StatusOr<bool> Run(std::unique_ptr<Frame> root);

  const Module& module() const { return module_; }
  // Pushes the frame that walks `body`.
  absl::StatusOr<Action> Enter(Activation& activation, BodyId body, BodyOwner& owner);
  // False only for the step right after a child that did not.
  bool child_fell_through() const { return child_fell_through_; }

  // Each step burns one unit.
  absl::Status Burn(uint64_t fuel);
  uint64_t fuel() const { return fuel_; }
  absl::Status BeginCall();
  void EndCall() { ++calls_left_; }

 private:
  const Module& module_;
  BodyFrames& body_frames_;
  uint64_t fuel_;
  size_t calls_left_;
  bool child_fell_through_ = true;
};

// Puts "FILE:LINE:COL: " in front of an error's message.
absl::Status Locate(const absl::Status& status, const Location& location);

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_FRAME_H_
