#include "client/sim/exec/shadow.h"

#include <bit>
#include <utility>

namespace kiln::sim {
namespace {

bool Conflict(AccessKind earlier, AccessKind later, Distance distance) {
  if (!Writes(earlier) && !Writes(later)) return false;
  if (earlier == AccessKind::kNonCoherentRead || later == AccessKind::kNonCoherentRead) return true;
  if (IsAtomic(earlier) && IsAtomic(later)) {
    return distance == Distance::kGrid && (IsBlockAtomic(earlier) || IsBlockAtomic(later));
  }
  return distance != Distance::kOrdered;
}

}  // namespace

void Shadow::Refine(Page& page, int cell_shift) {
  std::vector<Cell> cells(kPageBytes >> cell_shift);
  if (!page.cells.empty()) {
    const int split = page.cell_shift - cell_shift;
    for (size_t i = 0; i < cells.size(); ++i) cells[i] = page.cells[i >> split];
  }
  page.cells = std::move(cells);
  page.cell_shift = cell_shift;
}

inline const Stamp* Shadow::Update(Cell& cell, Stamp access) const {
  const AccessKind kind = access.kind();
  // How much an earlier access adds to what `access` tells; negative if they conflict.
  const auto worth = [&](Stamp earlier) {
    if (earlier.clock < horizon_) return 0;
    const Distance distance = ordering_.From(earlier, access.thread);
    if (Conflict(earlier.kind(), kind, distance)) return -1;
    return 2 * static_cast<int>(distance) + (earlier.kind() != kind ? 1 : 0);
  };

  // Any write would conflict with this one, so further reads add nothing.
  if (cell.latest.kind() == AccessKind::kNonCoherentRead && !Writes(kind)) return nullptr;
  if (worth(cell.write) < 0) return &cell.write;
  const int latest = worth(cell.latest);
  if (latest < 0) return &cell.latest;
  const int farthest = worth(cell.farthest);
  if (farthest < 0) return &cell.farthest;

  if (kind == AccessKind::kWrite) {
    cell = {.write = access};
  } else {
    if (latest >= farthest) cell.farthest = cell.latest;
    cell.latest = access;
  }
  return nullptr;
}

const Stamp* Shadow::Record(uint64_t address, uint32_t bytes, Stamp access) {
  Page& page = PageAt(address);
  const int shift = std::countr_zero(bytes);
  if (page.cells.empty() || shift < page.cell_shift) Refine(page, shift);
  Cell* cell = &page.cells[(address % kPageBytes) >> page.cell_shift];
  for (const Cell* end = cell + (bytes >> page.cell_shift); cell != end; ++cell) {
    if (const Stamp* conflict = Update(*cell, access)) return conflict;
  }
  return nullptr;
}

}  // namespace kiln::sim
