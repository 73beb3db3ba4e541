#ifndef KILN_DEVICE_H_
#define KILN_DEVICE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace kiln {

namespace v1 {
class Kernel;
}  // namespace v1

// An address in a device's memory.
using DeviceAddress = uint64_t;

// The queue that work goes to: a CUstream on a GPU. Null is the default stream.
using Stream = void*;

// What decides whether a GPU can run a cubin.
struct GpuVersion {
  int major = 0;  // Compute capability.
  int minor = 0;
  int driver = 0;  // As cuDriverGetVersion counts: 13000 is 13.0.
};

struct LaunchShape {
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};
  uint32_t dynamic_shared_bytes = 0;
};

// A kernel that is ready to run. It must not outlive its device.
class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;

  // Queues one launch. A parameter narrower than 8 bytes takes its argument's low bytes.
  virtual absl::Status Launch(const LaunchShape& shape, std::span<const uint64_t> arguments,
                              Stream stream) = 0;
};

// Something that runs kernels: a GPU or the simulator.
class Device {
 public:
  virtual ~Device() = default;

  // Empty for a device that runs the PTX of any target.
  virtual std::optional<GpuVersion> gpu_version() const = 0;

  virtual absl::StatusOr<std::unique_ptr<LoadedKernel>> Load(const v1::Kernel& kernel) = 0;

  // Uninitialized memory, aligned to 256 bytes. Zero bytes give address 0, which Free accepts.
  virtual absl::StatusOr<DeviceAddress> Allocate(size_t bytes) = 0;
  virtual absl::Status Free(DeviceAddress address) = 0;

  // These two follow the stream's earlier work, and return when the bytes have arrived.
  virtual absl::Status CopyToDevice(DeviceAddress to, std::span<const std::byte> from,
                                    Stream stream) = 0;
  virtual absl::Status CopyToHost(std::span<std::byte> to, DeviceAddress from, Stream stream) = 0;

  // These two only queue their work.
  virtual absl::Status Copy(DeviceAddress to, DeviceAddress from, size_t bytes, Stream stream) = 0;
  virtual absl::Status Clear(DeviceAddress address, size_t bytes, Stream stream) = 0;

  // Waits for the stream's work.
  virtual absl::Status Synchronize(Stream stream) = 0;
};

}  // namespace kiln

#endif  // KILN_DEVICE_H_
