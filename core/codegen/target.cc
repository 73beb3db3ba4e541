#include "core/codegen/target.h"

#include <algorithm>

namespace kiln::core {

std::span<const Target> AllTargets() {
  static constexpr Target kTargets[] = {
      {"sm_75", 75},   {"sm_80", 80},   {"sm_86", 86},   {"sm_87", 87},
      {"sm_88", 88},   {"sm_89", 89},   {"sm_90", 90},   {"sm_100", 100},
      {"sm_103", 103}, {"sm_110", 110}, {"sm_120", 120}, {"sm_121", 121},
  };
  return kTargets;
}

const Target* FindTarget(absl::string_view name) {
  const auto found = std::ranges::find(AllTargets(), name, &Target::name);
  return found == AllTargets().end() ? nullptr : &*found;
}

}  // namespace kiln::core
