#include "client/cli/occupancy.h"

#include <algorithm>

#include "client/runtime/target.h"

namespace kiln::cli {
namespace {

// The limits and the rules are those of NVIDIA's cuda::arch_traits and cuda_occupancy.h.
struct Multiprocessor {
  int sm;
  int64_t warps;
  int64_t blocks;
  int64_t shared_kibibytes;
};

constexpr Multiprocessor kMultiprocessors[] = {
    {75, 32, 16, 64},   {80, 64, 32, 164},  {86, 48, 16, 100},  {87, 48, 16, 164},
    {88, 48, 16, 100},  {89, 48, 24, 100},  {90, 64, 32, 228},  {100, 64, 32, 228},
    {103, 64, 32, 228}, {110, 48, 24, 228}, {120, 48, 24, 100}, {121, 48, 24, 100},
};

constexpr int64_t kWarpThreads = 32;
constexpr int64_t kPartitions = 4;  // A warp takes its registers from one of them.
constexpr int64_t kPartitionRegisters = 16384;
constexpr int64_t kRegisterUnit = 256;

int64_t RoundUp(int64_t number, int64_t unit) { return (number + unit - 1) / unit * unit; }

// From sm_80 on, the driver keeps 1 KiB of each block's.
int64_t AllocatedSharedBytes(int sm, int64_t bytes) {
  return sm >= 80 ? RoundUp(bytes + 1024, 128) : RoundUp(bytes, 256);
}

}  // namespace

int64_t BlockThreads(const v1::LaunchStep& launch) {
  int64_t threads = 1;
  for (const uint32_t extent : launch.block()) threads *= extent;
  return threads;
}

std::optional<double> Occupancy(std::string_view arch, const v1::KernelBinary& kernel,
                                const v1::LaunchStep& launch) {
  const runtime::Arch version = runtime::ParseArch(arch).value_or(runtime::Arch{});
  const int sm = 10 * version.major + version.minor;
  const auto* const limits = std::ranges::find(kMultiprocessors, sm, &Multiprocessor::sm);
  if (limits == std::end(kMultiprocessors)) return std::nullopt;

  const int64_t block_warps = RoundUp(BlockThreads(launch), kWarpThreads) / kWarpThreads;
  int64_t blocks = std::min(limits->blocks, limits->warps / block_warps);
  if (const int64_t registers = RoundUp(kernel.registers() * kWarpThreads, kRegisterUnit)) {
    blocks = std::min(blocks, kPartitionRegisters / registers * kPartitions / block_warps);
  }
  const int64_t wanted = int64_t{kernel.shared_bytes()} + launch.dynamic_shared_bytes();
  if (const int64_t shared = AllocatedSharedBytes(sm, wanted)) {
    blocks = std::min(blocks, limits->shared_kibibytes * 1024 / shared);
  }
  return static_cast<double>(blocks * block_warps) / static_cast<double>(limits->warps);
}

}  // namespace kiln::cli
