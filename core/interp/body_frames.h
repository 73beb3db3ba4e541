#ifndef KILN_CORE_INTERP_BODY_FRAMES_H_
#define KILN_CORE_INTERP_BODY_FRAMES_H_

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/interp/frame.h"

namespace kiln::core {

// Walks the four bodies as the language says. It remembers each body's order, so the module must
// not change while it lives.
class StandardBodyFrames : public BodyFrames {
 public:
  StandardBodyFrames();
  ~StandardBodyFrames() override;

  absl::StatusOr<std::unique_ptr<Frame>> Enter(Activation& activation, BodyId body,
                                               BodyOwner& owner) override;

 private:
  struct Route;

  absl::flat_hash_map<BodyId, std::unique_ptr<Route>> routes_;
};

// Hands the values of a `return`, `yield` or `condition` to whoever takes them.
void LeaveBody(Activation& activation, const Expr& terminator, BodyOwner& owner);

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_BODY_FRAMES_H_
