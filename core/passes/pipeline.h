#ifndef KILN_CORE_PASSES_PIPELINE_H_
#define KILN_CORE_PASSES_PIPELINE_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/passes/pass.h"

namespace kiln::core {

// Watches passes run. `held` is what the pipeline takes to be true of the module at that moment.
// A status other than OK ends the pipeline.
class Instrument {
 public:
  virtual ~Instrument() = default;

  virtual absl::Status Before(const Pass& pass, const Module& module, PropertySet held) = 0;
  // Not called for a pass that failed or reported an error.
  virtual absl::Status After(const Pass& pass, const Module& module, PropertySet held) = 0;
};

// Runs passes over one module, and keeps track of the properties that hold.
class PassPipeline {
 public:
  // `known` needs no check. It is kStructural right after CheckProgram.
  explicit PassPipeline(PropertySet known = {}) : held_(known) {}

  // `pass` must outlast the next Run.
  void Add(const Pass& pass) { pending_.push_back(&pass); }
  // Instruments nest: the first one added is the first before a pass and the last after it.
  void AddInstrument(std::unique_ptr<Instrument> instrument) {
    instruments_.push_back(std::move(instrument));
  }

  // Runs the passes that were added since the last Run. It stops, with OK, once there is an error
  // diagnostic, which is also how it reports a module that is no valid program. A pass whose
  // requirements do not hold gives kFailedPrecondition.
  absl::Status Run(Module& module, PassContext& context);

  PropertySet held() const { return held_; }

 private:
  absl::Status Establish(const Pass& pass, const Module& module);
  absl::Status RunOne(const Pass& pass, Module& module, PassContext& context);

  PropertySet held_;
  std::vector<const Pass*> pending_;
  std::vector<std::unique_ptr<Instrument>> instruments_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_PIPELINE_H_
