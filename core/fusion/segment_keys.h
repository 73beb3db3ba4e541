#ifndef KILN_CORE_FUSION_SEGMENT_KEYS_H_
#define KILN_CORE_FUSION_SEGMENT_KEYS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/schedule/segment.h"

namespace kiln::core {

// A model repeats its layers. Segments with equal keys differ only in names and locations, so
// what the schedulers say of one holds for all.
class SegmentKeys {
 public:
  using Key = std::vector<uint32_t>;

  // Empty if there is more to the segment than its statements: a body, or facts about an index and
  // a place to report a failure at. All segments must be of one function.
  std::optional<Key> Of(const Segment& segment);

 private:
  absl::flat_hash_map<Type, uint32_t> types_;
  absl::flat_hash_map<Literal, uint32_t> literals_;
  absl::flat_hash_map<Attribute, uint32_t> attributes_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_FUSION_SEGMENT_KEYS_H_
