#include "core/codegen/workspace.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace kiln::core {

WorkspaceLayout PackWorkspace(std::span<const Allocation> allocations) {
  std::vector<size_t> order(allocations.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return allocations[i].lifetime.first; });

  WorkspaceLayout layout{.region_of = std::vector<size_t>(allocations.size())};
  std::vector<double> nominal_sizes;
  std::multimap<size_t, size_t> busy_until;
  std::multimap<double, size_t> free_by_size;
  for (const size_t i : order) {
    const auto& [bytes, lifetime] = allocations[i];
    while (!busy_until.empty() && busy_until.begin()->first < lifetime.first) {
      const size_t region = busy_until.extract(busy_until.begin()).mapped();
      free_by_size.emplace(nominal_sizes[region], region);
    }

    // The smallest region that is large enough, or else the largest, which grows.
    const double size = NominalValue(bytes);
    size_t region = layout.regions.size();
    if (free_by_size.empty()) {
      layout.regions.emplace_back();
      nominal_sizes.push_back(0);
    } else {
      const auto fit = free_by_size.lower_bound(size);
      region = free_by_size.extract(fit == free_by_size.end() ? std::prev(fit) : fit).mapped();
    }
    nominal_sizes[region] = std::max(nominal_sizes[region], size);
    std::vector<Extent>& sizes = layout.regions[region];
    if (std::ranges::find(sizes, bytes) == sizes.end()) sizes.push_back(bytes);
    busy_until.emplace(lifetime.last, region);
    layout.region_of[i] = region;
  }
  return layout;
}

}  // namespace kiln::core
