#include "client/sim/exec/warp.h"

#include "absl/strings/str_cat.h"

namespace kiln::sim {

std::string Coordinates(uint64_t index, const std::array<uint32_t, 3>& extents) {
  return absl::StrCat("(", index % extents[0], ", ", index / extents[0] % extents[1], ", ",
                      index / extents[0] / extents[1], ")");
}

}  // namespace kiln::sim
