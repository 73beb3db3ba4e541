// A whole frontend in one file. It builds the IR of layer_norm.kir, has a daemon compile it for
// sm_90, runs the kernel on the simulator, and checks the numbers against plain C++.
//
// It uses the service in $KILN_SERVER, or else starts the user's own daemon.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "kiln/builder.h"
#include "kiln/client.h"
#include "kiln/executable.h"
#include "kiln/simulator.h"

namespace {

namespace v1 = kiln::v1;

constexpr int64_t kWidth = 768;
constexpr double kEpsilon = 1e-5;
// Results reach about 8, where one f32 step is 1e-6.
constexpr double kTolerance = 1e-5;

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  std::cerr << "error: " << result.status().message() << "\n";
  std::exit(EXIT_FAILURE);
}

v1::Module BuildLayerNorm() {
  using kiln::builder::Extent, kiln::builder::Type, kiln::builder::Value;
  const Type tokens = {v1::DTYPE_F32, {Extent::Symbol("b"), Extent::Symbol("s"), kWidth}};
  const Type features = {v1::DTYPE_F32, {kWidth}};

  kiln::builder::Module module;
  kiln::builder::Function f = module.AddFunction("layer_norm", {tokens});
  const Value x = f.AddParameter("x", tokens);
  const Value gain = f.AddParameter("gain", features);
  const Value bias = f.AddParameter("bias", features);

  const auto mean = [&](Value value) {
    const Value total = f.Op("reduce", {value}, {{"op", "sum"}, {"axes", {2}}});
    return f.Op("div", {total, double{kWidth}});
  };
  const auto broadcast = [&](Value value, const std::vector<int64_t>& axes) {
    return f.Op("broadcast", {value}, {{"axes", axes}}, tokens);
  };
  const Value centered = f.Op("sub", {x, broadcast(mean(x), {0, 1})}).Named("centered");
  const Value variance = mean(f.Op("mul", {centered, centered})).Named("variance");
  const Value scale = f.Op("rsqrt", {f.Op("add", {variance, kEpsilon})}).Named("scale");
  const Value unit = f.Op("mul", {centered, broadcast(scale, {0, 1})}).Named("unit");
  const Value gains = broadcast(gain, {2});
  const Value biases = broadcast(bias, {2});
  f.Return({f.Op("add", {f.Op("mul", {unit, gains}), biases})});
  return OrExit(module.Build());
}

v1::CompileResponse Compile(const v1::Module& module) {
  v1::CompileRequest request;
  request.mutable_program()->set_path("examples/layer_norm.cc");
  request.mutable_program()->set_serialized_module(module.SerializeAsString());
  request.add_targets("sm_90");
  request.mutable_options()->set_remarks(true);
  std::cout << "Sending " << request.program().serialized_module().size() << " bytes of IR.\n";
  return OrExit(OrExit(kiln::Client::Create()).Compile(request));
}

void PrintDiagnostics(const v1::CompileResponse& response) {
  for (const v1::Diagnostic& diagnostic : response.diagnostics()) {
    const char* severity = diagnostic.severity() == v1::SEVERITY_ERROR     ? "error"
                           : diagnostic.severity() == v1::SEVERITY_WARNING ? "warning"
                                                                           : "remark";
    const v1::Location& at = diagnostic.location();
    std::cout << at.file() << ":" << at.line() << ":" << at.column() << ": " << severity << ": "
              << diagnostic.message() << " [" << diagnostic.code() << "]\n";
    for (const v1::Note& note : diagnostic.notes())
      std::cout << "  note: " << note.message() << "\n";
  }
}

void PrintCode(const v1::TargetCode& code) {
  for (const v1::Kernel& kernel : code.kernels()) {
    const v1::KernelBinary& binary = kernel.binary();
    std::cout << "Kernel " << kernel.name() << ": an " << code.arch() << " cubin of "
              << binary.cubin().size() << " bytes, " << binary.registers() << " registers, "
              << binary.spill_bytes() << " bytes spilled.\n";
  }
  const v1::Plan& plan = code.plans(0);
  std::cout << "Plan: " << plan.setup_size() << " steps on the shapes, then\n";
  for (const v1::PlanBlock& block : plan.blocks()) {
    for (const v1::Step& step : block.steps()) std::cout << "  " << step.ShortDebugString() << "\n";
  }
}

std::vector<float> RandomNumbers(size_t count, float mean, float spread, std::mt19937& random) {
  std::normal_distribution<float> normal(mean, spread);
  std::vector<float> numbers(count);
  for (float& number : numbers) number = normal(random);
  return numbers;
}

kiln::HostTensor Tensor(std::vector<int64_t> shape, std::span<const float> numbers) {
  const std::span<const std::byte> bytes = std::as_bytes(numbers);
  return {v1::DTYPE_F32, std::move(shape), {bytes.begin(), bytes.end()}};
}

std::vector<double> PlainLayerNorm(std::span<const float> x, std::span<const float> gain,
                                   std::span<const float> bias) {
  std::vector<double> y;
  for (; !x.empty(); x = x.subspan(kWidth)) {
    double mean = 0;
    double variance = 0;
    for (const double value : x.first(kWidth)) mean += value / kWidth;
    for (const double value : x.first(kWidth)) variance += (value - mean) * (value - mean) / kWidth;
    for (int i = 0; i < kWidth; ++i) {
      y.push_back((x[i] - mean) / std::sqrt(variance + kEpsilon) * gain[i] + bias[i]);
    }
  }
  return y;
}

// Returns whether the kernel's numbers are right.
bool RunAndCompare(const v1::Artifact& artifact, int64_t batch, int64_t sequence) {
  std::mt19937 random(1);
  const std::vector<float> x = RandomNumbers(batch * sequence * kWidth, 1, 3, random);
  const std::vector<float> gain = RandomNumbers(kWidth, 1, 0.25, random);
  const std::vector<float> bias = RandomNumbers(kWidth, 0, 1, random);
  const kiln::HostTensor arguments[] = {Tensor({batch, sequence, kWidth}, x),
                                        Tensor({kWidth}, gain), Tensor({kWidth}, bias)};

  // On a machine with a GPU, kiln/cuda_device.h has the other device.
  const auto device = kiln::Simulator::Create();
  const kiln::Executable executable = OrExit(kiln::Executable::Load(artifact, *device));
  const kiln::HostTensor result = OrExit(kiln::RunOnHostTensors(executable, arguments)).at(0);
  std::vector<float> y(result.bytes.size() / sizeof(float));
  std::memcpy(y.data(), result.bytes.data(), result.bytes.size());

  const std::vector<double> expected = PlainLayerNorm(x, gain, bias);
  double worst = 0;
  const bool right = std::ranges::equal(y, expected, [&](double got, double wanted) {
    worst = std::max(worst, std::abs(got - wanted));
    return std::abs(got - wanted) <= kTolerance;
  });
  std::cout << "Ran f32[" << batch << ", " << sequence << ", " << kWidth
            << "] on the simulator: " << (right ? "the numbers match" : "THE NUMBERS DIFFER from")
            << " a layer norm in double precision (largest error " << worst << ").\n";
  return right;
}

}  // namespace

int main() {
  const v1::CompileResponse response = Compile(BuildLayerNorm());
  PrintDiagnostics(response);
  if (!response.has_artifact()) return EXIT_FAILURE;
  PrintCode(response.artifact().targets(0));
  return RunAndCompare(response.artifact(), 2, 17) ? EXIT_SUCCESS : EXIT_FAILURE;
}
