// The part of the GPU check that needs the CUDA driver. It prints JSON.
//
//   kiln-timer                          describes the first GPU
//   kiln-timer ARTIFACT ENTRY INPUTS    times a call's work on the GPU
//
// Beside the call, it times a device-to-device copy that moves as many bytes as the call's
// arguments and results have.

#include <algorithm>
#include <cstdio>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "client/io/safetensors.h"
#include "client/io/terminal.h"
#include "client/runtime/cuda_driver.h"
#include "client/support/status_macros.h"
#include "kiln/artifact.h"
#include "kiln/cuda_device.h"
#include "kiln/executable.h"

// Calls a driver function that the runtime itself has no use for.
#define KILN_CALL_CUDA(driver, name, ...)                                        \
  (KILN_CUDA_LOOKUP(driver, name) == nullptr                                     \
       ? absl::UnavailableError("the NVIDIA driver is too old: it lacks " #name) \
       : (driver).Check(KILN_CUDA_LOOKUP(driver, name)(__VA_ARGS__), "call " #name))

namespace kiln {
namespace {

constexpr int kRepeats = 15;

// Times work on the default stream with CUDA events, starting from a cold L2 cache.
class Stopwatch {
 public:
  Stopwatch(const runtime::CudaDriver& driver, Device& gpu) : driver_(driver), gpu_(gpu) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

  ~Stopwatch() {
    gpu_.Free(eviction_.address).IgnoreError();
    for (CUevent event : {start_, stop_}) {
      if (event != nullptr) KILN_CALL_CUDA(driver_, cuEventDestroy, event).IgnoreError();
    }
  }

  absl::Status Prepare(size_t l2_bytes) {
    eviction_.bytes = 8 * l2_bytes;
    KILN_ASSIGN_OR_RETURN(eviction_.address, gpu_.Allocate(eviction_.bytes));
    KILN_RETURN_IF_ERROR(KILN_CALL_CUDA(driver_, cuEventCreate, &start_, CU_EVENT_DEFAULT));
    return KILN_CALL_CUDA(driver_, cuEventCreate, &stop_, CU_EVENT_DEFAULT);
  }

  absl::StatusOr<double> Seconds(const std::function<absl::Status()>& queue_work) {
    // This also keeps the GPU busy while the host queues the rest, so its delay is not timed.
    KILN_RETURN_IF_ERROR(gpu_.Clear(eviction_.address, eviction_.bytes, nullptr));
    KILN_RETURN_IF_ERROR(KILN_CALL_CUDA(driver_, cuEventRecord, start_, nullptr));
    KILN_RETURN_IF_ERROR(queue_work());
    KILN_RETURN_IF_ERROR(KILN_CALL_CUDA(driver_, cuEventRecord, stop_, nullptr));
    KILN_RETURN_IF_ERROR(gpu_.Synchronize(nullptr));
    float milliseconds = 0;
    KILN_RETURN_IF_ERROR(KILN_CALL_CUDA(driver_, cuEventElapsedTime, &milliseconds, start_, stop_));
    return milliseconds / 1000.0;
  }

 private:
  const runtime::CudaDriver& driver_;
  Device& gpu_;
  DeviceBuffer eviction_;
  CUevent start_ = nullptr;
  CUevent stop_ = nullptr;
};

// A GPU that notes how long each launch, copy and clearing takes.
class TimedDevice final : public Device {
 public:
  TimedDevice(Device& gpu, Stopwatch& stopwatch) : gpu_(gpu), stopwatch_(stopwatch) {}

  std::vector<double> TakeSeconds() { return std::exchange(seconds_, {}); }

  absl::StatusOr<std::unique_ptr<LoadedKernel>> Load(const v1::Kernel& kernel) override {
    KILN_ASSIGN_OR_RETURN(std::unique_ptr<LoadedKernel> loaded, gpu_.Load(kernel));
    return std::make_unique<TimedKernel>(*this, std::move(loaded));
  }

  std::optional<GpuVersion> gpu_version() const override { return gpu_.gpu_version(); }
  absl::StatusOr<DeviceAddress> Allocate(size_t bytes) override { return gpu_.Allocate(bytes); }
  absl::Status Free(DeviceAddress address) override { return gpu_.Free(address); }
  absl::Status Synchronize(Stream stream) override { return gpu_.Synchronize(stream); }
  absl::Status CopyToDevice(DeviceAddress to, std::span<const std::byte> from,
                            Stream stream) override {
    return gpu_.CopyToDevice(to, from, stream);
  }
  absl::Status CopyToHost(std::span<std::byte> to, DeviceAddress from, Stream stream) override {
    return gpu_.CopyToHost(to, from, stream);
  }
  absl::Status Copy(DeviceAddress to, DeviceAddress from, size_t bytes, Stream stream) override {
    return Time([&] { return gpu_.Copy(to, from, bytes, stream); });
  }
  absl::Status Clear(DeviceAddress address, size_t bytes, Stream stream) override {
    return Time([&] { return gpu_.Clear(address, bytes, stream); });
  }

 private:
  class TimedKernel final : public LoadedKernel {
   public:
    TimedKernel(TimedDevice& device, std::unique_ptr<LoadedKernel> kernel)
        : device_(device), kernel_(std::move(kernel)) {}

    absl::Status Launch(const LaunchShape& shape, std::span<const uint64_t> arguments,
                        Stream stream) override {
      return device_.Time([&] { return kernel_->Launch(shape, arguments, stream); });
    }

   private:
    TimedDevice& device_;
    std::unique_ptr<LoadedKernel> kernel_;
  };

  absl::Status Time(const std::function<absl::Status()>& queue_work) {
    KILN_ASSIGN_OR_RETURN(seconds_.emplace_back(), stopwatch_.Seconds(queue_work));
    return absl::OkStatus();
  }

  Device& gpu_;
  Stopwatch& stopwatch_;
  std::vector<double> seconds_;
};

double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

absl::StatusOr<double> TimeCopy(Device& gpu, Stopwatch& stopwatch, size_t bytes_moved) {
  const size_t bytes = std::max<size_t>(bytes_moved / 2, 1);
  KILN_ASSIGN_OR_RETURN(const DeviceAddress from, gpu.Allocate(bytes));
  const absl::Cleanup free_from = [&] { gpu.Free(from).IgnoreError(); };
  KILN_ASSIGN_OR_RETURN(const DeviceAddress to, gpu.Allocate(bytes));
  const absl::Cleanup free_to = [&] { gpu.Free(to).IgnoreError(); };
  KILN_RETURN_IF_ERROR(gpu.Clear(from, bytes, nullptr));
  std::vector<double> samples(kRepeats);
  for (double& sample : samples) {
    KILN_ASSIGN_OR_RETURN(sample,
                          stopwatch.Seconds([&] { return gpu.Copy(to, from, bytes, nullptr); }));
  }
  return Median(samples);
}

// Each repeat is a whole call on fresh inputs, since a kernel may change its own.
absl::StatusOr<std::string> TimeCall(Device& gpu, Stopwatch& stopwatch,
                                     std::span<const std::string> words) {
  KILN_ASSIGN_OR_RETURN(const v1::Artifact artifact, ReadArtifact(words[0]));
  TimedDevice device(gpu, stopwatch);
  KILN_ASSIGN_OR_RETURN(const Executable executable,
                        Executable::Load(artifact, device, {.entry_point = words[1]}));
  std::vector<std::string> names;
  for (const auto& parameter : executable.signature().parameters()) {
    names.push_back(parameter.name());
  }
  KILN_ASSIGN_OR_RETURN(const auto arguments, io::ReadArguments(words[2], names));

  const auto add_bytes = [](size_t sum, const HostTensor& tensor) {
    return sum + tensor.bytes.size();
  };
  const size_t argument_bytes =
      std::accumulate(arguments.begin(), arguments.end(), size_t{0}, add_bytes);
  size_t bytes = 0;
  size_t launches = 0;
  std::vector<double> samples(kRepeats);
  for (double& sample : samples) {
    KILN_ASSIGN_OR_RETURN(const auto results, RunOnHostTensors(executable, arguments));
    bytes = std::accumulate(results.begin(), results.end(), argument_bytes, add_bytes);
    const std::vector<double> seconds = device.TakeSeconds();
    launches = seconds.size();
    sample = std::reduce(seconds.begin(), seconds.end());
  }
  KILN_ASSIGN_OR_RETURN(const double copy_seconds, TimeCopy(gpu, stopwatch, bytes));
  return absl::StrFormat(R"({"launches": %d, "bytes": %d, "seconds": %g, "copy_seconds": %g})",
                         launches, bytes, Median(samples), copy_seconds);
}

absl::StatusOr<std::string> Answer(std::span<const std::string> words) {
  KILN_ASSIGN_OR_RETURN(const runtime::CudaDriver* const loaded, runtime::CudaDriver::Get());
  const runtime::CudaDriver& driver = *loaded;
  // The events need a current context, and the device then shares it.
  CUdevice first = 0;
  CUcontext context = nullptr;
  int l2_bytes = 0;
  KILN_RETURN_IF_ERROR(KILN_CALL_CUDA(driver, cuDeviceGet, &first, 0));
  KILN_RETURN_IF_ERROR(KILN_CALL_CUDA(driver, cuDevicePrimaryCtxRetain, &context, first));
  KILN_RETURN_IF_ERROR(KILN_CALL_CUDA(driver, cuCtxPushCurrent, context));
  KILN_RETURN_IF_ERROR(KILN_CALL_CUDA(driver, cuDeviceGetAttribute, &l2_bytes,
                                      CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, first));
  KILN_ASSIGN_OR_RETURN(const std::unique_ptr<Device> gpu, OpenCudaDevice());

  if (words.empty()) {
    char name[256] = {};
    KILN_RETURN_IF_ERROR(KILN_CALL_CUDA(driver, cuDeviceGetName, name, sizeof name - 1, first));
    const GpuVersion version = *gpu->gpu_version();
    return absl::StrFormat(R"({"name": "%s", "arch": "sm_%d%d", "driver": %d, "l2_bytes": %d})",
                           name, version.major, version.minor, version.driver, l2_bytes);
  }
  if (words.size() != 3) {
    return absl::InvalidArgumentError("usage: kiln-timer [ARTIFACT ENTRY INPUTS]");
  }
  Stopwatch stopwatch(driver, *gpu);
  KILN_RETURN_IF_ERROR(stopwatch.Prepare(l2_bytes));
  return TimeCall(*gpu, stopwatch, words);
}

}  // namespace
}  // namespace kiln

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const absl::StatusOr<std::string> answer = kiln::Answer(words);
  if (!answer.ok()) {
    kiln::io::PrintError("kiln-timer", answer.status());
    return 1;
  }
  std::puts(answer->c_str());
}
