#include "core/schedule/block_reduction.h"

#include <bit>

#include "core/schedule/threads.h"

namespace kiln::core {
namespace {

void Butterfly(KernelWriter& code, int lanes, Partial& partial) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    Values other;
    for (const ValueId value : partial.state) {
      other.push_back(code.Effect(Op::kShuffleXor, {value, code.Int(Dtype::kU32, distance)},
                                  code.dtype(value), 1)
                          .front());
    }
    partial.state = partial.combiner->Combine(partial.state, other);
  }
}

}  // namespace

void ReduceAcross(Evaluator& e, int threads, std::span<Partial> partials) {
  KernelWriter& code = e.code();
  Indexer& index = e.index();
  for (Partial& partial : partials) Butterfly(code, std::min(threads, kWarpSize), partial);
  if (threads <= kWarpSize) return;

  const int warps = threads / kWarpSize;
  const Extent thread = ThreadNumber(e);
  const Place own{index.Quotient(thread, kWarpSize),
                  index.Less(index.Remainder(thread, kWarpSize), 1)};
  std::vector<Memory> totals;
  for (const Partial& partial : partials) {
    for (const ValueId& value : partial.state) {
      totals.push_back(Memory::Shared(code, code.dtype(value), warps));
      StoreElements(index, totals.back(), {&own, 1}, {&value, 1});
    }
  }
  code.Barrier();

  const int lanes = static_cast<int>(std::bit_ceil(static_cast<unsigned>(warps)));
  const Extent warp = index.Remainder(thread, lanes);
  const Place other{warp, index.Less(warp, warps)};
  auto total = totals.begin();
  for (Partial& partial : partials) {
    partial.state = partial.combiner->Initial();
    for (ValueId& value : partial.state) {
      value = code.Select(other.valid, LoadElements(index, *total++, {&other, 1}).front(), value);
    }
    Butterfly(code, lanes, partial);
  }
}

}  // namespace kiln::core
