#ifndef KILN_CORE_PASSES_INSTRUMENTS_H_
#define KILN_CORE_PASSES_INSTRUMENTS_H_

#include <chrono>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/passes/pipeline.h"
#include "core/text/printer.h"

namespace kiln::core {

// Checks the structural properties, and all others that should hold, before and after every pass.
// Its error is kInternal, and names the pass and the property.
class VerificationInstrument : public Instrument {
 public:
  absl::Status Before(const Pass& pass, const Module& module, PropertySet held) override;
  absl::Status After(const Pass& pass, const Module& module, PropertySet held) override;
};

// Hands `write` the IR after each pass, under a comment that names the pass.
class PrintInstrument : public Instrument {
 public:
  PrintInstrument(std::function<void(const std::string&)> write, PrintOptions options)
      : write_(std::move(write)), options_(options) {}

  absl::Status Before(const Pass& pass, const Module& module, PropertySet held) override;
  absl::Status After(const Pass& pass, const Module& module, PropertySet held) override;

 private:
  std::function<void(const std::string&)> write_;
  PrintOptions options_;
};

struct PassTiming {
  std::string pass;
  std::chrono::nanoseconds time;
};

// Appends to `timings`. Add it last, so that it does not time the other instruments.
class TimingInstrument : public Instrument {
 public:
  explicit TimingInstrument(std::vector<PassTiming>& timings) : timings_(timings) {}

  absl::Status Before(const Pass& pass, const Module& module, PropertySet held) override;
  absl::Status After(const Pass& pass, const Module& module, PropertySet held) override;

 private:
  std::vector<PassTiming>& timings_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_INSTRUMENTS_H_
