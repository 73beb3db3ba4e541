#include "core/codegen/target.h"

#include <algorithm>

namespace kiln::core {

std::span<const Target> AllTargets() {
  static constexpr Target kTargets[] = {
      {"sm_75", 75, 40},    {"sm_80", 80, 108},  {"sm_86", 86, 84},    {"sm_87", 87, 16},
      {"sm_88", 88, 16},    {"sm_89", 89, 128},  {"sm_90", 90, 132},   {"sm_100", 100, 148},
      {"sm_103", 103, 148}, {"sm_110", 110, 20}, {"sm_120", 120, 170}, {"sm_121", 121, 48},
  };
  return kTargets;
}

const Target* FindTarget(absl::string_view name) {
  const auto found = std::ranges::find(AllTargets(), name, &Target::name);
  return found == AllTargets().end() ? nullptr : &*found;
}

}  // namespace kiln::core
