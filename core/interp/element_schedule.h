#ifndef KILN_CORE_INTERP_ELEMENT_SCHEDULE_H_
#define KILN_CORE_INTERP_ELEMENT_SCHEDULE_H_

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/interp/tensor_ops.h"

namespace kiln::core {

// The elements that the body of a `map`, `reduce`, `scan` or `scatter` gets, and where its answers
// go.
class ElementSchedule {
 public:
  // `results` come with their types, filled with zeros. They and the operands must outlive this.
  static absl::StatusOr<std::unique_ptr<ElementSchedule>> Of(const Operation& operation,
                                                             std::span<Tensor> results);
  virtual ~ElementSchedule() = default;

  // Fills in the arguments of the body's next run. False if the results are complete.
  virtual bool Next(std::span<Element> arguments) = 0;
  virtual void Take(std::span<const Element> yielded) = 0;
};

}  // namespace kiln::core

#endif  // KILN_CORE_INTERP_ELEMENT_SCHEDULE_H_
